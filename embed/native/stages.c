// Runs a compiled function of several stages on the pool.
#include "call.h"

// `function` reads the number of its stage from the first word of `arguments`. Each stage has so many `parts`, and
// starts once the one before it has ended. It leaves an exception set if memory runs out or a signal ends it.
void tw_run_stages(workgroup *function, word *arguments, const word *parts, word stage_count, word threads) {
  call call;
  begin_call(&call);
  TW_ROLLED
  for (word stage = 0; stage < stage_count; ++stage) {
    job job = {.function = function, .arguments = arguments, .items = parts[stage],
               .threads = tw_min(threads, parts[stage]), .cycles = FEW_CYCLES};
    *arguments = stage;
    if (!tw_run(&call, &job, false) || thread_pool.host->check_signals() < 0) break;
  }
  if (call.workspace) tw_return_workspace(&thread_pool, call.workspace);
}
