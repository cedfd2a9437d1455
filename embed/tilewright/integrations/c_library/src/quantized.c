// The entry points of tilewright/quantized.h.
#include <tilewright/quantized.h>

#include "gemm_arguments.h"
#include "threads.h"

_Static_assert(TW_QGEMM_SCRATCH == TW_MOST_SCRATCH + TW_CACHE_LINE, "the kernels' share, at any alignment");

// tw_quantized_workgroup, for one kernel.
typedef void quantized_workgroup(const tw_problem *, tw_index id, tw_index count, char *scratch, const tw_facts *,
                                 tw_index block);

typedef struct {
  const char *name;
  quantized_workgroup *function;
} variant;

// The tiles of one instruction set, for one format and type of activations. The fastest set comes first.
typedef struct {
  uint32_t flags;
  uint64_t needs;
  tw_index file_block, file_bytes;  // zero if the caller chooses the block
  tw_facts numbers;
  const tw_kernel_facts *const *facts;  // for each core
  const variant *variants;
  finish_function *finish;
} tile_set;

tw_planner tw_plan_quantized;

// The functions of kernels.h that move weights. They are null in a library with no formats.
typedef struct {
  __typeof__(tw_quantized_size) *quantized_size;
  __typeof__(tw_import_rhs) *import_rhs;
  __typeof__(tw_export_rhs) *export_rhs;
  __typeof__(tw_import_codes) *import_codes;
} codec_functions;

#include "quantized_tables.h"

// Of those whose flags agree with these in the bits of `mask`.
static int32_t find_tiles(const tile_set **found, uint32_t flags, uint32_t mask) {
  const tw_machine *machine = tw_this_machine();
  if (!machine->is_supported) return TW_BAD_CPU;
  for (const tile_set *each = tile_sets; each->flags; ++each) {
    if (!((each->flags ^ flags) & mask) && tw_has_all(machine->features, each->needs)) return *found = each, TW_DONE;
  }
  return TW_BAD_TYPE;
}

// The activations' type and the epilogue do not matter to weights, so a product's flags serve as a format.
#define FORMAT_BITS ~(TW_TYPE_MASK | TW_EPILOGUE_MASK)
static int32_t find_format(const tile_set **found, uint32_t format) { return find_tiles(found, format, FORMAT_BITS); }

TW_PUBLIC tw_index tw_qgemm_weights_size(uint32_t format, tw_index n, tw_index k, tw_index block) {
  const tile_set *set;
  return find_format(&set, format) ? -1 : codec.quantized_size(n, k, block, format);
}

static int32_t check_weights(uint32_t format, tw_index n, tw_index k, tw_index block, const void *weights,
                             tw_index room) {
  const tw_index size = codec.quantized_size(n, k, block, format);
  if (size < 0 || size > room) return TW_BAD_SIZE;
  return (size && !weights) || (uintptr_t)weights % sizeof(float) ? TW_BAD_ARGUMENT : TW_DONE;
}

static int32_t check_file(uint32_t format, tw_index n, tw_index k, const void *rows, tw_index row_bytes,
                          const void *weights, tw_index room, bool writes_rows) {
  const tile_set *set;
  TRY(find_format(&set, format));
  if (!set->file_block) return TW_BAD_TYPE;
  TRY(check_weights(format, n, k, 0, weights, room));
  const tw_index width = k / set->file_block * set->file_bytes;
  TRY(read_matrix(&(matrix){0}, (tw_gemm_input){rows, row_bytes, 1}, 0, n, width, 1, 1));
  return writes_rows && n > 1 && magnitude(row_bytes) < width ? TW_BAD_ARGUMENT : TW_DONE;
}

TW_PUBLIC int32_t tw_qgemm_import(uint32_t format, tw_index n, tw_index k, const void *rows, tw_index row_bytes,
                                  void *weights, tw_index weights_size) {
  TRY(check_file(format, n, k, rows, row_bytes, weights, weights_size, false));
  return codec.import_rhs(rows, row_bytes, weights, n, k, format) ? TW_BAD_TYPE : TW_DONE;
}

TW_PUBLIC int32_t tw_qgemm_export(uint32_t format, tw_index n, tw_index k, const void *weights, void *rows,
                                  tw_index row_bytes) {
  TRY(check_file(format, n, k, rows, row_bytes, weights, INTPTR_MAX, true));
  return codec.export_rhs(weights, rows, row_bytes, n, k, format) ? TW_BAD_TYPE : TW_DONE;
}

TW_PUBLIC int32_t tw_qgemm_import_codes(uint32_t format, tw_index n, tw_index k, tw_index block,
                                        const tw_gemm_input *codes, const float *scales, const float *zero_points,
                                        void *weights, tw_index weights_size) {
  const tile_set *set;
  TRY(find_format(&set, format));
  if (set->file_block) return TW_BAD_TYPE;
  TRY(check_weights(format, n, k, block, weights, weights_size));
  if (!codes || (n && k && !scales)) return TW_BAD_ARGUMENT;
  TRY(read_matrix(&(matrix){0}, *codes, 0, k, n, 1, 1));
  const int32_t refused = codec.import_codes(codes->data, codes->row_stride, codes->column_stride, scales,
                                               zero_points, weights, n, k, block, format);
  return refused ? TW_BAD_WEIGHTS : TW_DONE;
}

typedef struct {
  tw_problem problem;
  tw_facts facts;
  tw_plan plan;
  const variant *variant;  // null if the output is empty
  tw_index block;
  epilogue_facts epilogue;
  finish_function *finish;
} quantized_job;

// With `threads` of 0, as many as the arguments allow.
static int32_t prepare(quantized_job *job, const tw_qgemm_args *args, tw_index threads) {
  if (!args || args->threads < 0) return TW_BAD_ARGUMENT;
  const tw_index m = args->m, n = args->n, k = args->k;
  const tile_set *set;
  matrix lhs, out;
  TRY(find_tiles(&set, args->flags, ~TW_EPILOGUE_MASK));
  TRY(tw_describe_epilogue(&job->epilogue, TW_F32, TW_F32, args->flags, args->epilogue));
  TRY(read_matrix(&lhs, args->lhs, 0, m, k, 1, sizeof(float)));
  TRY(read_matrix(&out, (tw_gemm_input){args->out, args->out_stride, 1}, 0, m, n, 1, sizeof(float)));
  TRY(check_weights(args->flags, n, k, args->block, args->weights, INTPTR_MAX));
  job->variant = NULL;
  if (!m || !n) return TW_DONE;
  if (m > 1 && magnitude(args->out_stride) < n) return TW_BAD_ARGUMENT;
  if (k && (out.data == lhs.data || out.data == args->weights)) return TW_BAD_ARGUMENT;

  const tw_machine *machine = tw_this_machine();
  job->facts = set->numbers, job->facts.core = &machine->core, job->facts.kernels = set->facts[machine->core_number];
  const tw_request request = {
      .m = m, .n = n, .k = k, .batch = 1, .threads = tw_min(threads ?: args->threads ?: tw_threads(), MOST_THREADS),
      .lhs_layout = tw_layout_of(m, k, lhs.down, lhs.across, sizeof(float)), .rhs_layout = TW_PREPACKED,
  };
  tw_plan_quantized(&job->plan, &request, &job->facts);
  job->variant = &set->variants[job->plan.variant], job->block = set->file_block ?: args->block;
  job->problem = (tw_problem){
      .m = m, .n = n, .k = k, .batch = 1, .reduce_count = 1, .blocks = job->plan.blocks,
      .lhs = lhs.data, .lhs_stride_m = lhs.down, .lhs_stride_k = lhs.across,
      .rhs = args->weights, .rhs_stride_n = codec.quantized_size(TW_QUANTIZED_PANEL, k, args->block, args->flags),
      .out = out.data, .out_stride_m = out.down,
  };
  job->finish = set->finish;
  return tw_copy_steps(&job->problem.epilogue, args->epilogue, args->flags, out.data);
}

static void do_items(const void *arguments, tw_index id, tw_index count, char *scratch) {
  const quantized_job *job = arguments;
  const tw_problem *p = &job->problem;
  if (!job->epilogue.flags) return job->variant->function(p, id, count, scratch, &job->facts, job->block);
  tw_item item;
  for (uintptr_t number = id; tw_find_item(&item, p, number); number += count) {
    job->variant->function(p, number, job->plan.items, scratch, &job->facts, job->block);
    char *corner = p->out + item.row * p->out_stride_m + item.column * (tw_index)sizeof(float);
    const tw_output output = {.out = corner, .out_stride = p->out_stride_m, .epilogue = p->epilogue,
                              .first_row = item.row, .first_column = item.column};
    job->finish(&output, job->epilogue.flags | TW_OUTPUT(TW_F32), corner, p->out_stride_m / (tw_index)sizeof(float),
                item.rows, item.columns);
  }
}

TW_PUBLIC int32_t tw_qgemm(const tw_qgemm_args *args) {
  quantized_job own;
  TRY(prepare(&own, args, 0));
  if (!own.variant) return TW_DONE;
  // One thread takes all items in one go, as it does a short job.
  job job = {.function = do_items, .arguments = &own, .items = own.plan.items, .threads = own.plan.threads,
             .cycles = own.plan.threads > 1 ? own.plan.cycles : 0};
  return tw_run_in_pool(&job) ? TW_DONE : TW_NO_SCRATCH;
}

TW_PUBLIC int32_t tw_qgemm_part(const tw_qgemm_args *args, tw_index id, tw_index count, void *scratch,
                                tw_index scratch_size) {
  if (id < 0 || id >= count) return TW_BAD_ARGUMENT;
  quantized_job job;
  TRY(prepare(&job, args, count));
  if (!job.variant) return TW_DONE;
  if (!scratch || scratch_size < TW_QGEMM_SCRATCH) return TW_NO_SCRATCH;
  do_items(&job, id, count, (char *)tw_round_up((tw_index)scratch, TW_CACHE_LINE));
  return TW_DONE;
}

TW_PUBLIC const char *tw_qgemm_tile(const tw_qgemm_args *args) {
  quantized_job job;
  return prepare(&job, args, 0) || !job.variant ? NULL : job.variant->name;
}
