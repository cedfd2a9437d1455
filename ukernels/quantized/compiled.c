// What a quantised product needs when it is compiled into someone's program. These are not entry points.
#include "quantized/region.h"

// It grows with both sizes. Kernels give a quarter of it to lhs, and a small product has no use for more.
tw_index tw_quantized_scratch(tw_index m, tw_index k) {
  const uint64_t wanted = tw_times(tw_times(m, k), 4 * sizeof(float));
  return tw_at_most(TW_IMPORTED_LEAST_SCRATCH + wanted, TW_MOST_SCRATCH);
}

// Fills in the problem's blocks, and gives the number of its kernel.
tw_index tw_plan_in_place(tw_problem *p, tw_index threads, tw_index lhs_layout, const tw_facts *facts) {
  const tw_request request = {p->m, p->n, p->k, p->batch, lhs_layout, TW_PREPACKED, .threads = threads};
  tw_plan plan;
  tw_plan_quantized(&plan, &request, facts);
  p->blocks = plan.blocks;
  return plan.variant;
}
