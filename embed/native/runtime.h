// The runtime of the Python package. It is freestanding like the rest of the library: the package
// hands it the few functions of Python and of the C library that it calls. runtime.py mirrors
// these structs, so every member is one word.
#ifndef TW_RUNTIME_H
#define TW_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "interrupt.h"

typedef intptr_t word;
typedef struct object object;

typedef struct {
  void *(*PyEval_SaveThread)(void);
  void (*PyEval_RestoreThread)(void *);
  int (*PyErr_CheckSignals)(void);
  object *(*PyErr_NoMemory)(void);
  void (*PyErr_Clear)(void);
  void (*Py_IncRef)(object *);
  void (*Py_DecRef)(object *);
  object *(*PyBytes_FromStringAndSize)(const void *, word);
  char *(*PyBytes_AsString)(object *);
  object *(*PyObject_GetItem)(object *, object *);
  object *(*PyTuple_GetItem)(object *, word);
  object *(*PyObject_CallObject)(object *, object *);
  word (*PyLong_AsSsize_t)(object *);
  unsigned long (*PyThread_start_new_thread)(void (*)(void *), void *);
  void *(*PyThread_allocate_lock)(void);
  int (*PyThread_acquire_lock)(void *, int);
  void (*PyThread_release_lock)(void *);
  int (*posix_memalign)(void **, size_t, size_t);
  int (*madvise)(void *, size_t, int);
  int (*clock_gettime)(int, word *);
  int (*sched_yield)(void);
  int (*usleep)(unsigned);
  int (*fegetenv)(void *);
  int (*fesetenv)(const void *);
  object *none, *ndarray;
  word monotonic_clock, huge_page_advice, scratch_size;
} host;

// Does the work items id, id + count, and so on.
typedef int32_t workgroup(const word *arguments, word id, word count, void *scratch);

typedef struct {
  tw_interrupt interrupt;  // first, so that its address is the job's
  workgroup *function;
  const word *arguments;
  word items;
  bool must_finish;  // it overwrites an input, so signals wait for its end

  // The rest belongs to the pool.
  word next, abandoned;
  struct caller *caller;
} job;

enum { MOST_THREADS = 1024 };

typedef struct {
  word state;
  struct runtime *runtime;
  void *wake, *scratch;
  word padding[12];  // keeps each state on a cache line of its own
} worker;

// Zero but for `host` at the start, and again in the child of a fork.
typedef struct runtime {
  host host;
  // Python may have no GIL, so these have locks of their own.
  word scratch_lock;
  void *spare_scratch;  // a list
  word pool_lock;       // guards all that follows
  word worker_count;
  job *job;
  worker workers[MOST_THREADS - 1];
} runtime;
_Static_assert(sizeof(runtime) <= 256 << 10, "runtime.py allocates this much");

// Runs a job on up to `threads` threads, without the GIL. False if a Python exception is set.
bool tw_run_job(runtime *, job *, word threads, bool brief);

#endif
