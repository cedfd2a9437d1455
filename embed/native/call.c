// The start of the runtime, and the parts of a call that every operation shares.
#include "call.h"

#include "plan.h"

python py;
pool thread_pool;

// `host` must last as long as the process.
void tw_start_runtime(const python *table, const pool_host *host) {
  table->memcpy(&py, table, sizeof py);
  thread_pool.host = host;
}

void tw_after_fork(void) { tw_forget_threads(&thread_pool); }

object *tw_end_call(call *call, object *result) {
  if (call->workspace) tw_return_workspace(&thread_pool, call->workspace);
  if (!result && !py.PyErr_Occurred()) result = py.none;
  if (result) py.Py_IncRef(result);
  TW_ROLLED
  for (word i = 0; i < call->held_count; ++i) py.Py_DecRef(call->held[i]);
  return result;
}

workspace *tw_workspace(call *call) {
  if (!call->workspace && !(call->workspace = tw_take_workspace(&thread_pool))) py.PyErr_NoMemory();
  return call->workspace;
}

workgroup *tw_code_for(call *call, object *variants, word variant, object *bound) {
  object *number = hold(call, py.PyLong_FromSsize_t(variant));
  object *key = number ? hold(call, py.PyTuple_Pack(2, number, bound)) : NULL;
  object *address = key ? hold(call, py.look_up(variants, key)) : NULL;
  return address ? (workgroup *)py.PyLong_AsSsize_t(address) : NULL;
}

bool tw_run(call *call, job *job, bool follows_limit) {
  if (follows_limit && job->threads > 1) {
    object *wanted = hold(call, py.PyLong_FromSsize_t(job->threads));
    object *allowed = wanted ? hold(call, py.PyObject_Vectorcall(py.thread_limit, &wanted, 1, NULL)) : NULL;
    if (!allowed) return false;
    job->threads = py.PyLong_AsSsize_t(allowed);
  }
  job->team = call->team;
  return tw_workspace(call) && tw_run_job(&thread_pool, job, call->workspace);
}

bool tw_may_update_in_place(word m, word n, word k, word batch) {
  // From LONG_DEPTH on, a copy of the result adds a few percent at most. Reading an element from memory takes as long
  // as MULTIPLIES_PER_READ multiplies.
  enum { LONG_DEPTH = 512, MULTIPLIES_PER_READ = 16 };
  const uint64_t twentieth_of_a_second = (uint64_t)1 << 31;
  const uint64_t each_step = tw_times(m, n) + tw_times((uint64_t)m + n, MULTIPLIES_PER_READ);
  return k < LONG_DEPTH || tw_times(tw_times(batch, k), each_step) < twentieth_of_a_second;
}
