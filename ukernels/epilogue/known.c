// For a module that does not define these, and for whoever links the whole library.
#include "epilogue/steps.h"

const tw_epilogue *tw_known_steps(uint32_t number) { return NULL; }
void tw_note_unknown_list(void) {}
bool tw_lists_are_known(void) { return false; }
