#include <tilewright/runtime.h>

#include "machine.h"

TW_PUBLIC const char *tw_status_text(int32_t status) {
  switch (status) {
    case TW_DONE: return "done";
    case TW_BAD_SIZE: return "a size or a stride is out of range";
    case TW_NO_SCRATCH: return "there is too little memory";
    case TW_BAD_TYPE: return "the library has no such types or flags";
    case TW_BAD_ARGUMENT: return "a pointer is null, a count is bad, or the output overlaps itself or an input";
    case TW_BAD_WEIGHTS: return "the weights were not packed for these types and sizes, this library and this CPU";
    case TW_BAD_CPU: return "this CPU lacks features that the library was exported for";
    default: return "unknown status";
  }
}
