// Gives the pool of `tw.matmul` POSIX threads, and decides how many may work.
#include "threads.h"

#include <errno.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <tilewright/runtime.h>
#include <time.h>
#include <unistd.h>

#include "machine.h"
#include "threads_tables.h"

typedef struct {
  void (*function)(void *);
  void *argument;
} thread_start;

static void *begin_thread(void *given) {
  const thread_start start = *(thread_start *)given;
  free(given);
  start.function(start.argument);
  return NULL;
}

// The program's signals must go to its own threads.
static unsigned long start_thread(void (*function)(void *), void *argument) {
  thread_start *start = malloc(sizeof *start);
  if (!start) return -1;
  *start = (thread_start){function, argument};
  sigset_t all, before;
  sigfillset(&all);
  sigdelset(&all, SIGSEGV), sigdelset(&all, SIGBUS), sigdelset(&all, SIGFPE), sigdelset(&all, SIGILL);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  pthread_t thread;
  const int error = pthread_create(&thread, NULL, begin_thread, start);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!error) return pthread_detach(thread), 0;
  free(start);
  return -1;
}

// A semaphore, since another thread releases it.
static void *new_lock(void) {
  sem_t *lock = malloc(sizeof *lock);
  if (lock) sem_init(lock, 0, 1);
  return lock;
}

static int acquire_lock(void *lock, int waits) {
  int error;
  while ((error = waits ? sem_wait(lock) : sem_trywait(lock)) && errno == EINTR) {}
  return !error;
}

static void release_lock(void *lock) { sem_post(lock); }

// There is no interpreter to leave, or to run signal handlers.
static void *leave_host(void) { return NULL; }
static void enter_host(void *state) {}
static int check_signals(void) { return 0; }

static const pool_host host = {
    .start_thread = start_thread,
    .new_lock = new_lock,
    .acquire_lock = acquire_lock,
    .release_lock = release_lock,
    .leave_host = leave_host,
    .enter_host = enter_host,
    .check_signals = check_signals,
    .posix_memalign = posix_memalign,
    .madvise = madvise,
    .clock_gettime = (void *)clock_gettime,
    .sched_yield = sched_yield,
    .usleep = usleep,
    .fegetenv = (void *)fegetenv,
    .fesetenv = (void *)fesetenv,
    .monotonic_clock = CLOCK_MONOTONIC,
    .huge_page_advice = MADV_HUGEPAGE,
};

// Those that the process may run on, within the quota of its container.
static tw_index processors(void) {
  cpu_set_t allowed;
  const tw_index count =
      sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
  long quota = 0, period = 0;
  if (tw_scan_file("/sys/fs/cgroup/cpu.max", "%ld %ld", &quota, &period) != 2) {
    tw_scan_file("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "%ld", &quota);
    tw_scan_file("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "%ld", &period);
  }
  return quota > 0 && period > 0 ? tw_min(count, tw_ceil_div(quota, period)) : count;
}

static tw_index threads_by_default(void) {
  const char *setting = getenv("TILEWRIGHT_NUM_THREADS");
  if (setting && *setting) {
    char *end;
    const long count = strtol(setting, &end, 10);
    if (!*end && 1 <= count && count <= MOST_THREADS) return count;
    fprintf(stderr, "tilewright: ignoring TILEWRIGHT_NUM_THREADS, which must be a whole number from 1 to %d\n",
            MOST_THREADS);
  }
  tw_index count = tw_min(processors(), MOST_THREADS);
  for (tw_index number = 0; number < TW_COUNT(thread_limits); ++number) {
    const long limit = strtol(getenv(thread_limits[number]) ?: "", NULL, 10);
    if (limit > 0) count = tw_min(count, limit);
  }
  return tw_max(count, 1);
}

static pool the_pool;
static tw_index default_threads, chosen_threads;
static pthread_once_t once = PTHREAD_ONCE_INIT;

static void after_fork(void) { tw_forget_threads(&the_pool); }

static void start(void) {
  the_pool.host = &host;
  default_threads = threads_by_default();
  pthread_atfork(NULL, NULL, after_fork);
}

TW_PUBLIC int32_t tw_set_threads(tw_index threads) {
  if (threads < 0) return TW_BAD_ARGUMENT;
  __atomic_store_n(&chosen_threads, tw_min(threads, MOST_THREADS), __ATOMIC_RELAXED);
  return TW_DONE;
}

TW_PUBLIC tw_index tw_threads(void) {
  pthread_once(&once, start);
  return __atomic_load_n(&chosen_threads, __ATOMIC_RELAXED) ?: default_threads;
}

bool tw_run_in_pool(job *job) {
  pthread_once(&once, start);
  workspace *own = tw_take_workspace(&the_pool);
  if (!own) return false;
  tw_run_job(&the_pool, job, own);
  tw_return_workspace(&the_pool, own);
  return true;
}
