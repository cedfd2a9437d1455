// The entry points for convolutions. With a constant shape and flags, the planner folds away.
#include "conv/loops.h"
#include "depthwise/plan.h"
#include "select.h"

// All that the entry points are given, and what they make of it.
typedef struct {
  tw_conv_problem problem;
  tw_product product;
  uint32_t flags;  // as a kernel takes them
  tw_index most_scratch;
  char *scratch;
  tw_index scratch_size, id, count;
} convolution;

typedef enum { SCRATCH_SIZE, FILTER_SIZE, PACK_FILTER, CONVOLVE } task;

// What the sizes are for a shape or flags that are refused.
enum { REFUSED = -1 };

// A caller's stride counts elements, and 0 stands for that of a dense tensor.
TW_INLINE tw_index stride_or(tw_index given, tw_index size, tw_index dense) { return given ? given * size : dense; }

TW_INLINE bool read_axis(tw_conv_axis *axis, const tw_conv2d_axis *given) {
  *axis = (tw_conv_axis){.inputs = given->inputs, .taps = given->taps, .stride = given->stride ?: 1,
                         .dilation = given->dilation ?: 1, .padding = given->padding_before};
  return tw_finish_axis(axis, given->padding_after);
}

TW_INLINE void read_strides(tw_conv_layer *layer, const tw_conv2d_shape *shape, tw_index input, tw_index filter,
                            tw_index out) {
  tw_conv_axis *y = &layer->y, *x = &layer->x;
  layer->input_stride_channel = stride_or(shape->input_stride_channel, input, input);
  x->input_stride = stride_or(shape->x.input_stride, input, shape->channels * layer->input_stride_channel);
  y->input_stride = stride_or(shape->y.input_stride, input, x->inputs * x->input_stride);
  layer->input_stride_batch = stride_or(shape->input_stride_batch, input, y->inputs * y->input_stride);
  layer->filter_stride_filter = stride_or(shape->filter_stride_filter, filter, filter);
  layer->filter_stride_channel =
      stride_or(shape->filter_stride_channel, filter, shape->filters * layer->filter_stride_filter);
  x->filter_stride = stride_or(shape->x.filter_stride, filter, layer->channels * layer->filter_stride_channel);
  y->filter_stride = stride_or(shape->y.filter_stride, filter, x->taps * x->filter_stride);
  x->out_stride = stride_or(shape->x.out_stride, out, shape->filters * out);
  y->out_stride = stride_or(shape->y.out_stride, out, x->outputs * x->out_stride);
  layer->out_stride_batch = stride_or(shape->out_stride_batch, out, y->outputs * y->out_stride);
}

// Whether a tensor of this shape could be in memory, with room for the strides of an empty one.
TW_INLINE bool fits(tw_index a, tw_index b, tw_index c, tw_index d, uint32_t element) {
  const uint64_t count = tw_times(tw_times(a ?: 1, b ?: 1), tw_times(c ?: 1, d ?: 1));
  return tw_times(count, tw_bytes(element, 1)) < (uint64_t)tw_at_most(TW_COUNTLESS, INTPTR_MAX);
}

TW_INLINE bool read_shape(convolution *c, const tw_conv2d_shape *shape, uint32_t flags) {
  tw_conv_layer *layer = &c->problem.layer;
  const tw_product product = c->product = tw_describe_product(flags & TW_TYPE_MASK);
  const uint32_t out = TW_OUTPUT_OF(flags) ?: product.out;
  c->flags = (flags & TW_EPILOGUE_MASK) | TW_OUTPUT(out);
  c->most_scratch = shape->most_scratch ?: TW_MOST_SCRATCH;
  layer->batch = shape->batch, layer->groups = shape->groups ?: 1;
  if (flags & TW_ACCUMULATE || !tw_element_bits(out)) return false;
  if ((shape->batch | shape->channels | shape->filters | shape->groups | shape->most_scratch) < 0) return false;
  if ((uintptr_t)shape->channels % layer->groups || (uintptr_t)shape->filters % layer->groups) return false;
  const bool holds_padding = tw_holds_padding(tw_element_bits(product.lhs), product.lhs != TW_U8, shape->padding_value);
  if (shape->padding_value && (product.sum != TW_S32 || !holds_padding)) return false;
  if (!read_axis(&layer->y, &shape->y) || !read_axis(&layer->x, &shape->x)) return false;
  layer->channels = tw_quotient(shape->channels, layer->groups);
  layer->filters = tw_quotient(shape->filters, layer->groups);
  if (!fits(shape->batch, layer->y.inputs, layer->x.inputs, shape->channels, product.lhs) ||
      !fits(layer->y.taps, layer->x.taps, layer->channels, shape->filters, product.rhs) ||
      !fits(shape->batch, layer->y.outputs, layer->x.outputs, shape->filters, out)) {
    return false;
  }
  layer->filter_is_packed = shape->filter_is_packed != 0, layer->padding_value = shape->padding_value;
  read_strides(layer, shape, tw_bytes(product.lhs, 1), tw_bytes(product.rhs, 1), tw_bytes(out, 1));
  tw_simplify_layer(layer, !(flags & TW_STEPS));
  return true;
}

TW_INLINE tw_conv_request request_for(const convolution *c) {
  return (tw_conv_request){c->problem.layer, .threads = c->count, .most_scratch = c->most_scratch};
}

TW_INLINE tw_index on_dense_tiles(task task, convolution *c, uint64_t cpu) {
  tw_conv_problem *p = &c->problem;
  const tw_product product = c->product;
  const uint32_t out = TW_OUTPUT_OF(c->flags);
  tw_facts facts = {.lhs_size = tw_bytes(product.lhs, 1), .rhs_size = tw_bytes(product.rhs, 1),
                    .sum_size = tw_bytes(product.sum, 1), .out_size = tw_bytes(out, 1),
                    .converts_sums = out != product.sum};
  tw_variant selected;
  if (!tw_select_kernel(&selected, &facts, product.summed_as, cpu)) return REFUSED;
  const tw_conv_code code = {selected.kernel, tw_copying_packer(product.lhs), tw_copying_packer(product.rhs),
                             tw_copying_packer(product.lhs)};
  if (task == FILTER_SIZE) return p->layer.groups * tw_group_bytes(facts.kernels, &p->layer);
  if (task == PACK_FILTER) return tw_pack_conv_filter(p->out, p->filter, &p->layer, &facts, &code), 0;
  if (!p->layer.batch || !p->layer.filters) return 0;

  const tw_conv_request request = request_for(c);
  tw_conv_plan plan;
  tw_plan_conv(&plan, &request, &facts);
  if (task == SCRATCH_SIZE) return plan.scratch;
  if (c->scratch_size < plan.scratch) return REFUSED;
  p->blocks = plan.blocks;
  tw_dense_conv_workgroup(p, c->id, c->count, c->scratch, &facts, &code, plan.variant, c->flags);
  return 0;
}

// False if it leaves the task to the dense tiles. Those too read a packed depthwise filter as the plain one that it is.
TW_INLINE bool on_depthwise_tiles(tw_index *result, task task, convolution *c, uint64_t cpu) {
  tw_conv_problem *p = &c->problem;
  tw_conv_layer *layer = &p->layer;
  tw_facts facts = {.lhs_size = tw_bytes(c->product.lhs, 1), .rhs_size = tw_bytes(c->product.rhs, 1)};
  tw_variant dense;
  if (!tw_select_kernel(&dense, &facts, c->product.summed_as, cpu & ~TW_ON_REQUEST)) return false;
  const tw_index tap_size = layer->groups * facts.rhs_size, row_size = layer->x.taps * tap_size;
  if (task == FILTER_SIZE) return *result = layer->y.taps * row_size, true;
  if (task == PACK_FILTER) return tw_pack_depthwise_filter(p->out, p->filter, layer, facts.rhs_size), true;
  if (layer->filter_is_packed) {
    layer->filter_is_packed = false, layer->filter_stride_filter = facts.rhs_size;
    layer->x.filter_stride = tap_size, layer->y.filter_stride = row_size;
  }

  tw_depthwise_kernel *kernel = tw_select_depthwise(&facts, c->product.summed_as, cpu);
  if (!kernel || !layer->batch) return false;
  const tw_conv_request request = request_for(c);
  tw_conv_plan plan;
  tw_plan_depthwise(&plan, &request, &facts);
  if (!plan.items) return false;
  if (task == SCRATCH_SIZE) return *result = plan.scratch, true;
  if (c->scratch_size < plan.scratch) return *result = REFUSED, true;
  p->blocks = plan.blocks;
  const tw_kernel_facts *tile = facts.kernels;
  tw_depthwise_items(p, c->id, c->count, c->scratch, kernel, tile->m0, tile->n0, facts.lhs_size, facts.rhs_size,
                     tw_bytes(TW_OUTPUT_OF(c->flags), 1), c->flags, plan.variant);
  return true;
}

// Each answer about permission has a branch of its own, so that in each the choice of kernel still folds.
TW_INLINE tw_index perform(task task, convolution *c, uint64_t cpu) {
  tw_index result = 0;
  if (tw_is_depthwise(&c->problem.layer) && on_depthwise_tiles(&result, task, c, cpu)) return result;
  if (tw_may_need_permission(c->product.summed_as, cpu) && !tw_has_permission()) {
    return on_dense_tiles(task, c, cpu & ~TW_ON_REQUEST);
  }
  return on_dense_tiles(task, c, cpu);
}

tw_index tw_conv2d_scratch_size(const tw_conv2d_shape *shape, uint32_t flags, const uint64_t *cpu_data) {
  convolution c = {.count = 1};
  return read_shape(&c, shape, flags) ? perform(SCRATCH_SIZE, &c, cpu_data[0]) : REFUSED;
}

tw_index tw_conv2d_filter_size(const tw_conv2d_shape *shape, uint32_t flags, const uint64_t *cpu_data) {
  convolution c = {0};
  return read_shape(&c, shape, flags) ? perform(FILTER_SIZE, &c, cpu_data[0]) : REFUSED;
}

int32_t tw_conv2d_pack_filter(const void *filter, void *packed, const tw_conv2d_shape *shape, uint32_t flags,
                              const uint64_t *cpu_data) {
  convolution c = {.problem = {.filter = filter, .out = packed}};
  return read_shape(&c, shape, flags) && perform(PACK_FILTER, &c, cpu_data[0]) != REFUSED ? 0 : TW_REFUSED;
}

int32_t tw_conv2d(const void *input, const void *filter, void *out, const tw_conv2d_shape *shape, uint32_t flags,
                  const tw_epilogue *epilogue, void *scratch, tw_index scratch_size, tw_index id, tw_index count,
                  const uint64_t *cpu_data) {
  convolution c = {{input, filter, out}, .scratch = scratch, .scratch_size = scratch_size, .id = id, .count = count};
  if (id < 0 || id >= count || !read_shape(&c, shape, flags)) return TW_REFUSED;
  if (!tw_can_finish(c.product.sum, TW_OUTPUT_OF(c.flags), flags, epilogue)) return TW_REFUSED;
  tw_copy_epilogue(&c.problem.epilogue, epilogue, flags);
  return perform(CONVOLVE, &c, cpu_data[0]) == REFUSED ? TW_REFUSED : 0;
}
