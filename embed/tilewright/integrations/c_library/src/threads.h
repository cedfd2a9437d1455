// The library's one thread pool.
#ifndef TW_THREADS_H
#define TW_THREADS_H

#include "pool.h"

// Each thread has TW_MOST_SCRATCH bytes. False if there is no memory for the caller's.
bool tw_run_in_pool(job *);

#endif
