// The CPU that the library finds itself on.
#ifndef TW_MACHINE_H
#define TW_MACHINE_H

#include "core.h"

// All else is hidden.
#define TW_PUBLIC __attribute__((visibility("default")))
#define TW_COUNT(array) ((tw_index)(sizeof(array) / sizeof *(array)))

typedef struct {
  uint64_t features;  // as in cpu_data[0]
  bool is_supported;  // it has all that the library was exported for
  tw_index core_number;
  tw_core core;  // with the caches that the system reports
} tw_machine;

const tw_machine *tw_this_machine(void);

// Like fscanf, on the file with this name. Gives 0 if there is none.
int tw_scan_file(const char *path, const char *format, ...) __attribute__((format(scanf, 2, 3)));

#endif
