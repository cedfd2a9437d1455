// What all of libtilewright's operations share: results, threads and the CPU. Any thread may call any function.
#ifndef TILEWRIGHT_RUNTIME_H
#define TILEWRIGHT_RUNTIME_H

// For its types and flags. Its functions are not in this library: `tilewright link` supplies those.
#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

// Nothing has been written unless a function returns TW_DONE. The headers of `tilewright compile` have the first three.
#ifndef TILEWRIGHT_STATUS
#define TILEWRIGHT_STATUS
enum { TW_DONE = 0, TW_BAD_SIZE = 1, TW_NO_SCRATCH = 2 };
#endif
enum { TW_BAD_TYPE = 16, TW_BAD_ARGUMENT = 17, TW_BAD_WEIGHTS = 18, TW_BAD_CPU = 19 };

const char *tw_status_text(int32_t status);

// The most threads for a call that gives no number of its own. Setting 0 restores the default.
int32_t tw_set_threads(tw_index threads);
tw_index tw_threads(void);

// The entry of cores.yaml that plans follow.
const char *tw_core_name(void);

#ifdef __cplusplus
}
#endif

#endif
