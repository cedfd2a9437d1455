// The package's linker supplies its own version of this, which suits the target's system. Whoever links the
// whole library knows the system better than we do, and may define it too.
#include "select.h"

__attribute__((weak, noinline)) bool tw_has_permission(void) { return false; }
