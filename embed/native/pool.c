// The thread pool. Each thread starts on its own share of the work items, so that in a run of jobs it finds its last
// results in its own cache. Then it helps with the other shares, so a late or slow thread costs little.
#include "pool.h"

#include "plan.h"

enum { IDLE, ASLEEP, POSTED, RUNNING };

// A worker stays awake this long after a job, since products tend to come in runs. Then it sleeps.
static const int64_t LINGER_NS = 200000;
static const int64_t SIGNAL_CHECK_NS = 40000000;
enum { HUGE_PAGE = 2 << 20, MOST_SHARES = 32 };

// Adjacent work items, which any thread may take.
typedef struct {
  _Alignas(2 * TW_CACHE_LINE) word next;
  word end;
} share;

// An fenv_t is at most half this size anywhere.
typedef int64_t float_environment[8];

// The thread that a job came from.
typedef struct caller {
  const pool_host *host;
  char **scratch;  // of its workspace
  void *host_state;
  int64_t next_check;
  float_environment float_environment;  // workers round and flush subnormals as it does
  word share_count;
  share shares[MOST_SHARES];
} caller;

#define LOAD(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define SWAP(place, value) __atomic_exchange_n(place, value, __ATOMIC_ACQ_REL)
#define RELEASE(lock) __atomic_store_n(lock, false, __ATOMIC_RELEASE)

static bool advance(word *state, word from, word to) {
  return __atomic_compare_exchange_n(state, &from, to, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

static int64_t now(const pool_host *host) {
  word time[2];
  host->clock_gettime(host->monotonic_clock, time);
  return time[0] * (int64_t)1000000000 + time[1];
}

// Huge pages keep a packed block contiguous in physical memory, so that it spreads evenly over L2.
static void *new_scratch(const pool_host *host, size_t extra_bytes) {
  void *scratch;
  if (host->posix_memalign(&scratch, HUGE_PAGE, TW_MOST_SCRATCH + extra_bytes)) return NULL;
  if (host->huge_page_advice) host->madvise(scratch, TW_MOST_SCRATCH, host->huge_page_advice);
  return scratch;
}

static workspace *new_workspace(const pool_host *host) {
  char *scratch = new_scratch(host, sizeof(workspace));
  if (!scratch) return NULL;
  workspace *made = (workspace *)(scratch + TW_MOST_SCRATCH);
  TW_ROLLED
  for (size_t i = 0; i < MOST_THREADS; ++i) made->scratch[i] = i ? NULL : scratch;
  TW_ROLLED
  for (size_t i = 0; i < MEMO_BYTES / sizeof(word); ++i) made->memo[i] = 0;
  return made;
}

static void lock_spare(pool *pool) {
  while (SWAP(&pool->spare_lock, true)) pool->host->sched_yield();
}

workspace *tw_take_workspace(pool *pool) {
  lock_spare(pool);
  workspace *taken = pool->spare;
  if (taken) pool->spare = taken->next;
  RELEASE(&pool->spare_lock);
  return taken ? taken : new_workspace(pool->host);
}

void tw_return_workspace(pool *pool, workspace *taken) {
  lock_spare(pool);
  taken->next = pool->spare;
  pool->spare = taken;
  RELEASE(&pool->spare_lock);
}

// Only the caller's thread runs the host's signal handlers. The workers learn from it that one has raised.
static bool is_abandoned(tw_interrupt *interrupt, void *scratch) {
  job *job = (void *)interrupt;
  caller *caller = job->caller;
  const pool_host *host = caller->host;
  if (scratch == *caller->scratch && !job->must_finish && !job->abandoned && now(host) >= caller->next_check) {
    host->enter_host(caller->host_state);
    if (host->check_signals() < 0) SWAP(&job->abandoned, true);
    caller->host_state = host->leave_host();
    caller->next_check = now(host) + SIGNAL_CHECK_NS;
  }
  return LOAD(&job->abandoned);
}

static void deal_items(job *job, word threads) {
  caller *caller = job->caller;
  const word count = caller->share_count = tw_min(threads, MOST_SHARES);
  TW_ROLLED
  for (word i = 0, first = 0; i < count; first = caller->shares[i++].end) {
    caller->shares[i].next = first;
    caller->shares[i].end = first + tw_ceil_div(job->items - first, count - i);
  }
}

// The caller is thread 0.
static void work(job *job, word thread, void *scratch) {
  caller *caller = job->caller;
  TW_ROLLED
  for (word passed = 0; passed < caller->share_count; ++passed) {
    share *share = &caller->shares[(uintptr_t)(thread + passed) % caller->share_count];
    while (LOAD(&share->next) < share->end && !is_abandoned(&job->interrupt, scratch)) {
      const word item = __atomic_fetch_add(&share->next, 1, __ATOMIC_RELAXED);
      if (item < share->end) job->function(job->arguments, item, job->items, scratch);
    }
  }
}

static void serve(void *argument) {
  worker *self = argument;
  const pool_host *host = self->pool->host;
  for (int64_t idle_since = now(host);;) {
    if (LOAD(&self->state) == POSTED && advance(&self->state, POSTED, RUNNING)) {
      job *job = self->pool->job;
      host->fesetenv(job->caller->float_environment);
      work(job, self - self->pool->workers + 1, self->scratch);
      SWAP(&self->state, IDLE);
      idle_since = now(host);
    } else if (now(host) - idle_since < LINGER_NS) {
      host->sched_yield();
    } else if (advance(&self->state, IDLE, ASLEEP)) {
      host->acquire_lock(self->wake, true);
      idle_since = now(host);
    }
  }
}

// Returns how many workers there are: fewer than `wanted` if the system refuses more.
static word start_workers(pool *pool, word wanted) {
  const pool_host *host = pool->host;
  while (pool->worker_count < wanted) {
    worker *next = &pool->workers[pool->worker_count];
    next->pool = pool;
    if (!next->scratch && !(next->scratch = new_scratch(host, 0))) break;
    if (!next->wake && !(next->wake = host->new_lock())) break;
    host->acquire_lock(next->wake, false);
    if (host->start_thread(serve, next) == (unsigned long)-1) break;
    ++pool->worker_count;
  }
  return pool->worker_count < wanted ? pool->worker_count : wanted;
}

static void wait_for(const pool_host *host, worker *worker, job *job) {
  if (advance(&worker->state, POSTED, IDLE)) return;
  for (const int64_t start = now(host); LOAD(&worker->state) == RUNNING;) {
    if (now(host) - start < 10 * LINGER_NS) {
      host->sched_yield();
    } else {
      is_abandoned(&job->interrupt, job->caller->scratch[0]);
      host->usleep(50);
    }
  }
}

static void run_on_workers(pool *pool, job *job) {
  const pool_host *host = pool->host;
  caller *caller = job->caller;
  // While another caller has the pool, the cores are busy and this job runs alone.
  const bool pooled = job->threads > 1 && advance(&pool->lock, false, true);
  const word helpers = pooled ? start_workers(pool, tw_min(job->threads, MOST_THREADS) - 1) : 0;
  deal_items(job, helpers + 1);
  if (pooled) {
    host->fegetenv(caller->float_environment);
    pool->job = job;
  }
  caller->host_state = host->leave_host();
  for (worker *worker = pool->workers; worker < pool->workers + helpers; ++worker) {
    if (SWAP(&worker->state, POSTED) == ASLEEP) host->release_lock(worker->wake);
  }
  work(job, 0, caller->scratch[0]);
  for (worker *worker = pool->workers; worker < pool->workers + helpers; ++worker) wait_for(host, worker, job);
  if (pooled) RELEASE(&pool->lock);
  host->enter_host(caller->host_state);
}

word tw_team_size(team *team) {
  uint32_t count;
  if (team->is_lost || team->count_threads(&count) || count < 2) return 1;
  __atomic_store_n(&team->has_started, true, __ATOMIC_RELAXED);
  return count < MOST_THREADS ? count : MOST_THREADS;
}

// A thread may be given several indices, or all of them within another parallel region. It goes by the first.
static void serve_in_team(int64_t index, int64_t end, void *argument) {
  job *job = argument;
  const pool_host *host = job->caller->host;
  char **scratch = &job->caller->scratch[index];
  if (!index) return work(job, 0, *scratch);
  if (!*scratch && !(*scratch = new_scratch(host, 0))) return;
  float_environment own;
  host->fegetenv(own);
  host->fesetenv(job->caller->float_environment);
  work(job, index, *scratch);
  host->fesetenv(own);
}

static void run_on_team(job *job) {
  caller *caller = job->caller;
  deal_items(job, job->threads);
  caller->host->fegetenv(caller->float_environment);
  caller->host_state = caller->host->leave_host();
  if (job->team->parallel_for(0, job->threads, 1, serve_in_team, job)) work(job, 0, caller->scratch[0]);
  caller->host->enter_host(caller->host_state);
}

static void run_outside_host(pool *pool, job *job, workspace *workspace) {
  // An initialiser would clear all the shares.
  caller caller;
  caller.host = pool->host, caller.scratch = workspace->scratch, caller.next_check = now(pool->host) + SIGNAL_CHECK_NS;
  job->caller = &caller;
  job->interrupt.is_due = is_abandoned;
  if (job->team && job->threads > 1) run_on_team(job);
  else run_on_workers(pool, job);
}

static bool never(tw_interrupt *interrupt, void *scratch) { return false; }

bool tw_run_job(pool *pool, job *job, workspace *workspace) {
  job->abandoned = false;
  if (job->cycles < FEW_CYCLES) {
    job->interrupt.is_due = never;
    job->function(job->arguments, 0, 1, workspace->scratch[0]);
  } else {
    run_outside_host(pool, job, workspace);
  }
  return !job->abandoned;
}

void tw_forget_threads(pool *pool) {
  pool->spare_lock = pool->lock = pool->worker_count = 0;
  pool->spare = NULL;
  TW_ROLLED
  for (worker *each = pool->workers; each < pool->workers + MOST_THREADS - 1; ++each) {
    each->state = IDLE;
    each->wake = each->scratch = NULL;
  }
}
