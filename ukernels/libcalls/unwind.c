// An unwind table of Arm's ABI names its personality routine only so that a linker will include it. The unwinder
// finds the routine by number and brings its own, so these stand-ins are never called.
#include "libcall.h"

#ifdef AEABI
void AEABI(unwind_cpp_pr0)(void) {}
void AEABI(unwind_cpp_pr1)(void) {}
void AEABI(unwind_cpp_pr2)(void) {}
#endif
