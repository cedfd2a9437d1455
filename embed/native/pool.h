// The thread pool, and the scratch memory of the threads that call it. It knows nothing of Python.
#ifndef TW_POOL_H
#define TW_POOL_H

#include "interrupt.h"

typedef intptr_t word;

// What the pool needs from its host. The first four have the types of Python's PyThread functions.
typedef struct {
  unsigned long (*start_thread)(void (*)(void *), void *);
  void *(*new_lock)(void);
  int (*acquire_lock)(void *, int waits);
  void (*release_lock)(void *);  // from any thread

  // A job runs between `leave_host` and `enter_host`. Now and then it goes back to `check_signals`, and ends
  // early if that is negative.
  void *(*leave_host)(void);
  void (*enter_host)(void *);
  int (*check_signals)(void);

  int (*posix_memalign)(void **, size_t, size_t);
  int (*madvise)(void *, size_t, int);
  int (*clock_gettime)(int, word *);
  int (*sched_yield)(void);
  int (*usleep)(unsigned);
  int (*fegetenv)(void *);
  int (*fesetenv)(const void *);
  word monotonic_clock, huge_page_advice;
} pool_host;

// Threads that another library lends, to work in place of the pool's. The functions have the types of PyTorch's
// torch_get_num_threads and torch_parallel_for, and return 0 unless they fail. Index 0 must go to the caller's thread.
typedef struct {
  int32_t (*count_threads)(uint32_t *);
  int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, void (*)(int64_t, int64_t, void *), void *);
  word has_started;  // it may have threads by now
  word is_lost;      // to a fork. OpenMP would wait for them for ever
} team;

// Does the work items id, id + count, and so on.
typedef void workgroup(const void *arguments, word id, word count, char *scratch);

typedef struct {
  tw_interrupt interrupt;  // first, so that its address is the job's
  workgroup *function;
  const void *arguments;
  word items, threads;
  word cycles;       // an estimate for one thread
  bool must_finish;  // it overwrites an input, so signals wait for its end
  const team *team;  // null for the pool's own threads

  // The rest belongs to the pool.
  word abandoned;
  struct caller *caller;
} job;

// Leaving the host would cost more than so little work.
enum { FEW_CYCLES = 10000 };
enum { MOST_THREADS = 1024, MEMO_BYTES = 16 << 10 };

// One call at a time owns it, so what it keeps there needs no lock.
typedef struct workspace {
  struct workspace *next;
  char *scratch[MOST_THREADS];           // the owner's, and then null until that thread of a team needs some
  word memo[MEMO_BYTES / sizeof(word)];  // zero at first, and then as the last owner left it
} workspace;

typedef struct {
  word state;
  struct pool *pool;
  void *wake, *scratch;
  word padding[12];  // keeps each state on a cache line of its own
} worker;

// Zero but for `host` at the start.
typedef struct pool {
  const pool_host *host;
  word spare_lock;
  workspace *spare;  // a list
  word lock;         // guards all that follows
  word worker_count;
  job *job;
  worker workers[MOST_THREADS - 1];
} pool;

// Null if there is no memory.
workspace *tw_take_workspace(pool *);
void tw_return_workspace(pool *, workspace *);

// How many of its threads may work just now.
word tw_team_size(team *);

// False if a signal ended it.
bool tw_run_job(pool *, job *, workspace *);

// For the child of a fork, which has none of its parent's threads.
void tw_forget_threads(pool *);

#endif
