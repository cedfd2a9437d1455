// `tw.conv2d`: from its arguments to a plan, and one job for the pool. No Python runs between here and the kernels.
#include "conv.h"

#include "conv/window.h"

enum { X, W, STRIDE, PADDING, DILATION, GROUPS, PADDING_VALUE, OUT, OUT_DTYPE, THREADS, IS_IN_RANGE, FIRST_STEP };
enum { ARGUMENTS = FIRST_STEP + EPILOGUE_ARGUMENTS };
enum { IMAGES, ROWS, COLUMNS, CHANNELS, RANK };
enum { TAP_ROWS, TAP_COLUMNS, TAP_CHANNELS, FILTERS };

typedef struct {
  operand x, w, out;
  word shape[RANK];  // of the result
  word threads;      // 0 for the default
  const conv_record *record;
  epilogue_call epilogue;
  tw_conv_problem problem;
} convolution;

static bool read_integer(word *to, object *given) {
  number number;
  if (!tw_read_number(&number, given) || number.is_float) return false;
  return number.value >= INT32_MIN && number.value <= INT32_MAX && (*to = number.value, true);
}

// Anything but a tuple stands for both members of a pair.
static bool read_pair(object *pair[2], object *given) {
  pair[0] = pair[1] = given;
  if (type_of(given) != py.tuple_type) return true;
  if (py.PyTuple_Size(given) != 2) return false;
  return pair[0] = py.PyTuple_GetItem(given, 0), pair[1] = py.PyTuple_GetItem(given, 1), true;
}

static bool read_filter(call *call, convolution *self, const conv_context *context, object *given) {
  tw_conv_layer *layer = &self->problem.layer;
  operand *w = &self->w;
  layer->filter_is_packed = false;
  if (type_of(given) != context->filter_type) return tw_read_operand(call, w, given) && w->rank == RANK;
  object *by_dtype = hold(call, py.PyObject_GetAttr(given, context->panels_name));
  object *found = by_dtype ? hold(call, py.look_up(by_dtype, self->x.dtype)) : NULL;
  if (!found) return false;
  const filter_panels *panels = members_of(found);
  if (layer->groups != 1 && layer->groups != panels->groups) return false;
  layer->groups = panels->groups, layer->filter_is_packed = panels->form != py.none;
  if (!layer->filter_is_packed) return tw_read_operand(call, w, panels->array);
  w->data = as_array(panels->array)->data, w->dtype = panels->form;
  for (word axis = 0; axis < RANK; ++axis) w->shape[axis] = (&panels->rows)[axis], w->strides[axis] = 0;
  return true;
}

static bool read_axes(convolution *self, object *const *given) {
  object *strides[2], *paddings[2], *dilations[2], *sides[2];
  if (!read_pair(strides, given[STRIDE]) || !read_pair(paddings, given[PADDING])) return false;
  if (!read_pair(dilations, given[DILATION])) return false;
  TW_ROLLED
  for (word i = 0; i < 2; ++i) {
    tw_conv_axis *axis = i ? &self->problem.layer.x : &self->problem.layer.y;
    axis->inputs = self->x.shape[ROWS + i], axis->input_stride = self->x.strides[ROWS + i];
    axis->taps = self->w.shape[TAP_ROWS + i], axis->filter_stride = self->w.strides[TAP_ROWS + i];
    word after;
    if (!read_integer(&axis->stride, strides[i]) || !read_integer(&axis->dilation, dilations[i]) ||
        !read_pair(sides, paddings[i]) || !read_integer(&axis->padding, sides[0]) || !read_integer(&after, sides[1]) ||
        !tw_finish_axis(axis, after)) {
      return false;
    }
    self->shape[ROWS + i] = axis->outputs;
  }
  return true;
}

static bool holds(const operand *x, word value) {
  const char kind = facts_of(x->dtype)->kind;
  if (!value || (kind != 'i' && kind != 'u') || x->size > (word)sizeof(int32_t)) return !value;
  return tw_holds_padding(8 * x->size, kind == 'i', value);
}

// All of the layer but the strides of the result.
static bool read_layer(call *call, convolution *self, const conv_context *context, object *const *given) {
  tw_conv_layer *layer = &self->problem.layer;
  const operand *x = &self->x, *w = &self->w;
  if (!tw_read_operand(call, &self->x, given[X]) || x->rank != RANK) return false;
  if (!read_integer(&layer->groups, given[GROUPS]) || layer->groups < 1) return false;
  if (!read_filter(call, self, context, given[W]) || !read_axes(self, given)) return false;
  if (!read_integer(&layer->padding_value, given[PADDING_VALUE]) || !holds(x, layer->padding_value)) return false;
  layer->batch = self->shape[IMAGES] = x->shape[IMAGES], self->shape[CHANNELS] = w->shape[FILTERS];
  layer->channels = w->shape[TAP_CHANNELS], layer->filters = tw_quotient(w->shape[FILTERS], layer->groups);
  layer->input_stride_batch = x->strides[IMAGES], layer->input_stride_channel = x->strides[CHANNELS];
  layer->filter_stride_channel = w->strides[TAP_CHANNELS], layer->filter_stride_filter = w->strides[FILTERS];
  return tw_times(layer->channels, layer->groups) == (uint64_t)x->shape[CHANNELS] &&
         layer->filters * layer->groups == w->shape[FILTERS];
}

static bool find_record(call *call, convolution *self, const conv_context *context, object *out_dtype, object *steps) {
  object *is_depthwise = tw_is_depthwise(&self->problem.layer) ? py.yes : py.no;
  object *key = hold(call, py.PyTuple_Pack(5, self->x.dtype, self->w.dtype, out_dtype, is_depthwise, steps));
  object *found = key ? hold(call, py.look_up(context->records, key)) : NULL;
  return found && (self->record = members_of(found));
}

// `out` has contiguous channels, and shares no memory with any input.
static bool convolve(call *call, convolution *self, const operand *out) {
  const conv_record *record = self->record;
  tw_conv_problem *p = &self->problem;
  object *bound = tw_join_rows(call, &self->epilogue) ? tw_bind_epilogue(call, &self->epilogue) : NULL;
  if (!bound) return false;
  p->input = self->x.data, p->filter = self->w.data, p->out = out->data;
  p->layer.out_stride_batch = out->strides[IMAGES];
  p->layer.y.out_stride = out->strides[ROWS], p->layer.x.out_stride = out->strides[COLUMNS];
  tw_simplify_layer(&p->layer, !self->epilogue.array_count);

  const tw_conv_request request = {p->layer, .threads = self->threads ? self->threads : record->threads,
                                   .is_interruptible = true, .most_scratch = TW_MOST_SCRATCH};
  const conv_family *family = &record->depthwise;
  tw_conv_plan plan;
  if (family->planner) family->planner(&plan, &request, family->facts);
  if (!family->planner || !plan.items) family = &record->dense, family->planner(&plan, &request, family->facts);
  job job = {.function = tw_code_for(call, family->variants, plan.variant, bound), .arguments = p, .items = plan.items,
             .threads = plan.threads, .cycles = plan.cycles};
  p->blocks = plan.blocks, p->interrupt = &job.interrupt;
  return job.function && tw_run(call, &job, !self->threads && record->follows_limit);
}

static bool may_store_to_out(const convolution *self) {
  const operand *out = &self->out;
  if (out->shape[CHANNELS] > 1 && out->strides[CHANNELS] != out->size) return false;
  if (!self->problem.layer.filter_is_packed && tw_may_overlap(out, &self->w)) return false;
  return !self->epilogue.overlaps_out && !tw_may_overlap(out, &self->x) && !tw_may_overlap_itself(out);
}

static bool convolve_into_out(call *call, convolution *self) {
  if (may_store_to_out(self)) return convolve(call, self, &self->out);
  operand temporary;
  if (!tw_allocate_temporary(call, &temporary, self->out.dtype, self->shape, RANK)) return false;
  if (!convolve(call, self, &temporary)) return false;
  tw_copy(&self->out, &temporary);
  return true;
}

static object *call_conv2d(call *call, const conv_context *context, object *const *given) {
  convolution self;
  const tw_conv_layer *layer = &self.problem.layer;
  object *steps = tw_list_epilogue(call, &self.epilogue, given + FIRST_STEP);
  if (!steps || !read_layer(call, &self, context, given)) return NULL;
  if (!tw_read_threads(call, &self.threads, given[THREADS])) return NULL;
  object *out_dtype = tw_read_out(call, &self.out, given[OUT], given[OUT_DTYPE], self.shape, RANK);
  if (!out_dtype || !find_record(call, &self, context, out_dtype, steps)) return NULL;
  const word depth = tw_at_most(tw_times(tw_times(layer->y.taps, layer->x.taps), layer->channels), INTPTR_MAX);
  if (depth > self.record->most_depth && given[IS_IN_RANGE] != py.yes) return NULL;
  if (!tw_read_epilogue(call, &self.epilogue, &self.record->epilogue, &self.problem.epilogue, self.shape, RANK,
                        self.shape[CHANNELS], &self.out)) {
    return NULL;
  }
  const bool is_empty = !self.shape[IMAGES] || !self.shape[CHANNELS];
  if (given[OUT] != py.none) {
    return tw_note_write(call, &self.out) && (is_empty || convolve_into_out(call, &self)) ? given[OUT] : NULL;
  }
  object *made = tw_allocate(call, &self.out, self.record->out_dtype, self.shape, RANK);
  return made && (is_empty || convolve(call, &self, &self.out)) ? made : NULL;
}

// A builtin that is bound to a conv_context.
object *tw_conv2d_call(object *context, object *const *given, word count) {
  call call;
  begin_call(&call);
  return tw_end_call(&call, count == ARGUMENTS ? call_conv2d(&call, members_of(context), given) : NULL);
}
