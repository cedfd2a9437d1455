// Hands the parts of a work item to a kernel.
#include "attention/problem.h"

// Takes the last digit off a number, in a mixed base.
TW_INLINE tw_index next_digit(tw_index *number, tw_index base) {
  const tw_index before = *number;
  *number = tw_quotient(before, base);
  return before - *number * base;
}

TW_INLINE tw_attention_rows rows_of(const tw_attention_problem *p, const tw_attention_operand *x, tw_index batch,
                                    tw_index head) {
  const tw_index *strides = x->strides, rank = p->batch_rank;
  tw_index offset = head * strides[rank];
  TW_ROLLED
  for (tw_index axis = rank - 1; axis > 0; --axis) offset += next_digit(&batch, p->batch_shape[axis]) * strides[axis];
  if (rank) offset += batch * strides[0];
  return (tw_attention_rows){offset ? x->data + offset : x->data, strides[rank], strides[rank + 1]};
}

TW_INLINE void find_part(tw_attention_part *part, const tw_attention_problem *p, tw_index number, uint32_t flags) {
  const tw_attention_sizes *sizes = &p->sizes;
  const tw_attention_blocks *blocks = &p->blocks;
  const tw_index rows = sizes->queries * blocks->group, size = tw_attention_bytes(flags & TW_TYPE_MASK);
  const tw_index slices = tw_ceil_div(sizes->value_depth, blocks->value_depth);
  const tw_index column = next_digit(&number, slices) * blocks->value_depth;
  const tw_index head = next_digit(&number, tw_quotient(sizes->heads, blocks->group)) * blocks->group;
  const tw_index batch = next_digit(&number, sizes->batch);
  // With `causal` the last rows take longest, so they go first and the threads end together.
  part->first_row = (tw_ceil_div(rows, blocks->rows) - 1 - number) * blocks->rows;
  part->end_row = part->first_row + tw_min(blocks->rows, rows - part->first_row);
  part->value_depth = tw_min(blocks->value_depth, sizes->value_depth - column);

  const tw_index key_head = tw_quotient(head, tw_quotient(sizes->heads, sizes->key_heads));
  const tw_index value_head = tw_quotient(head, tw_quotient(sizes->heads, sizes->value_heads));
  const tw_attention_rows k = rows_of(p, &p->k, batch, key_head), v = rows_of(p, &p->v, batch, value_head);
  part->k = k.data, part->k_stride = k.token_stride;
  part->v = column ? v.data + column * size : v.data, part->v_stride = v.token_stride;
  part->q = rows_of(p, &p->q, batch, head);
  part->out = rows_of(p, &p->out, batch, head);
  part->out.data += column * size;
  if (TW_MASK_OF(flags)) {
    part->mask = rows_of(p, &p->mask, batch, head);
    part->mask_key_stride = p->mask.strides[p->batch_rank + 2];
  }
}

// The result has at least one element.
void tw_attention_workgroup(const tw_attention_problem *p, tw_index id, tw_index count, char *scratch,
                            tw_attention_kernel *kernel, uint32_t flags) {
  const tw_index parts = tw_attention_parts(&p->sizes, &p->blocks), each = p->blocks.parts;
  // Scaling the queries costs nothing, but a scale above 1 could make them overflow where no score does.
  const bool grows = __builtin_fabsf(*p->scale) > 1;
  tw_attention_part part = {.blocks = p->blocks, .keys = p->sizes.keys, .depth = p->sizes.depth,
                            .query_scale = grows ? 1 : *p->scale, .score_scale = grows ? *p->scale : 1,
                            .is_causal = p->is_causal, .scratch = scratch, .interrupt = p->interrupt};
  TW_ROLLED
  for (uintptr_t item = id; item < (uintptr_t)tw_ceil_div(parts, each); item += count) {
    TW_ROLLED
    for (tw_index number = item * each; number < tw_min((item + 1) * each, parts); ++number) {
      find_part(&part, p, number, flags);
      kernel(&part, flags);
    }
  }
}
