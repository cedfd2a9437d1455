// For a module that numbers no forms. It is linked only if flags are no constant.
#include "epilogue/steps.h"

const tw_epilogue *tw_known_steps(uint32_t number) { return NULL; }
