// The attention kernel for many rows. Each lane is a row, so the scores and the sums are held transposed. Then the
// softmax needs no operation across lanes, and keys and values are broadcast from their own rows.
//
// The file that includes it also defines `multiply_add`, and MOST_HEIGHT and MOST_VECTORS for its largest tile.
#ifndef TW_ATTENTION_ALONG_ROWS_H
#define TW_ATTENTION_ALONG_ROWS_H

#include "attention/elements.h"

// A panel is [steps][vectors] of lanes. The last keys or columns take a tile of this height, or two.
enum { EDGE_HEIGHT = 4 };
// Keys or values that are further apart than this crowd a few sets of the caches, so a copy pays if more than so
// many tiles of rows read them.
enum { CLOSE_STRIDE = 512, FEW_TILES = 2 };

// out[i] = Σ matrix[i][step] × panel[step], plus out[i] × factors unless those are null.
// Rows past `rows` repeat the last.
TW_INLINE_LATER void multiply_tile(lanes *out, const lanes *factors, const char *matrix, tw_index row_stride,
                                   tw_index step_stride, const lanes *panel, tw_index steps, tw_index rows,
                                   tw_index height, tw_index vectors) {
  lanes sums[MOST_HEIGHT][MOST_VECTORS];
  const char *row[MOST_HEIGHT];
  EACH(i, height) {
    row[i] = matrix + tw_min(i, rows - 1) * row_stride;
    EACH(j, vectors) sums[i][j] = 0;
  }
  _Pragma("clang loop unroll_count(2) vectorize(disable)")
  for (tw_index step = 0; TW_GOES_ON(step < steps); ++step) {
    EACH(i, height) {
      const lanes x = *(const float *)(row[i] + step * step_stride);
      EACH(j, vectors) sums[i][j] = multiply_add(sums[i][j], x, panel[step * vectors + j]);
    }
  }
  if (factors) EACH(i, height) EACH(j, vectors) sums[i][j] = multiply_add(sums[i][j], out[i * vectors + j], factors[j]);
  EACH(i, height) EACH(j, vectors) out[i * vectors + j] = sums[i][j];
}

// The same for any number of rows. `out` has room for EDGE_HEIGHT - 1 more.
TW_INLINE_LATER void multiply_panel(lanes *out, const lanes *factors, const char *matrix, tw_index row_stride,
                                    tw_index step_stride, const lanes *panel, tw_index steps, tw_index rows,
                                    tw_index height, tw_index vectors) {
  tw_index i = 0;
  TW_ROLLED
  for (; rows - i == height || rows - i > tw_max(height, 2 * EDGE_HEIGHT); i += height) {
    multiply_tile(out + i * vectors, factors, matrix + i * row_stride, row_stride, step_stride, panel, steps, height,
                  height, vectors);
  }
  TW_ROLLED
  for (; i < rows; i += EDGE_HEIGHT) {
    multiply_tile(out + i * vectors, factors, matrix + i * row_stride, row_stride, step_stride, panel, steps, rows - i,
                  EDGE_HEIGHT, vectors);
  }
}

// Sets a panel to the transpose of its rows times `factor`, or else adds that to it. It fills up a multiple of 4 steps.
TW_INLINE_LATER void transpose_rows(lanes *panel, bool adds, uint32_t element, char *const *rows, tw_index stride,
                                    tw_index steps, float factor, tw_index vectors) {
  const tw_index size = tw_attention_bytes(element);
  TW_ROLLED
  for (tw_index j = 0; j < vectors; ++j, rows += LANES) {
    TW_ROLLED
    for (tw_index step = 0; step < steps; step += 4) {
      lanes x[4] = {0};
      if (TW_GOES_ON(steps - step >= 4 && stride == size)) {
        EACH(i, LANES) x[i % 4] = with_four(x[i % 4], i / 4, load_four(element, rows[i] + step * size));
      } else {
        four copies[LANES];
        TW_ROLLED
        for (tw_index i = 0; i < LANES; ++i) {
          copies[i] = load_some(element, rows[i] + step * stride, stride, steps - step);
        }
        EACH(i, LANES) x[i % 4] = with_four(x[i % 4], i / 4, copies[i]);
      }
      transpose_fours(x);
      lanes *to = panel + step * vectors + j;
      EACH(i, 4) to[i * vectors] = adds ? to[i * vectors] + x[i] : x[i] * factor;
    }
  }
}

TW_INLINE_LATER void add_mask(lanes *scores, const tw_attention_part *part, uint32_t element, tw_index row,
                              tw_index first_key, tw_index keys, tw_index vectors) {
  const tw_index stride = part->mask_key_stride;
  if (part->mask.token_stride || (part->mask.head_stride && part->blocks.group > 1)) {
    char *rows[MOST_VECTORS * LANES];
    find_rows(rows, part, &part->mask, first_key * stride, row, vectors * LANES);
    return transpose_rows(scores, true, element, rows, stride, keys, 1, vectors);
  }
  // All rows have the same mask, as when it hides padding.
  TW_ROLLED
  for (tw_index key = 0; key < keys; key += 4) {
    const four x = load_some(element, part->mask.data + (first_key + key) * stride, stride, keys - key);
    EACH(i, 4) EACH(j, vectors) scores[(key + i) * vectors + j] += x[i];
  }
}

TW_INLINE_LATER void hide_later_keys(lanes *scores, const tw_attention_part *part, tw_index row, tw_index first_key,
                                     tw_index keys, tw_index vectors) {
  const tw_index group = part->blocks.group;
  TW_ROLLED
  for (tw_index key = tw_max(token_of(part, row) + 1 - first_key, 0); key < keys; ++key) {
    // The first row that sees it is in this tile, or else the key would not be here.
    const int32_t first_lane = (first_key + key) * group - row;
    EACH(j, vectors) {
      lanes *x = &scores[key * vectors + j];
      *x = TW_LANE_NUMBERS(LANES) < first_lane - (int32_t)j * LANES ? (lanes)MINUS_INFINITY : *x;
    }
  }
}

// Turns scores into their weights under the new maxima, and gives the factors that bring earlier sums under those.
TW_INLINE_LATER void weigh_panel(lanes *scores, tw_index keys, lanes *maxima, lanes *totals, lanes *factors,
                                 tw_index vectors) {
  lanes most[4][MOST_VECTORS], total[MOST_VECTORS];
  EACH(i, 3) EACH(j, vectors) scores[(keys + i) * vectors + j] = MINUS_INFINITY;
  EACH(i, 4) EACH(j, vectors) most[i][j] = maxima[j];
  TW_ROLLED
  for (tw_index key = 0; key < keys; key += 4) {
    EACH(i, 4) EACH(j, vectors) most[i][j] = greater(most[i][j], scores[(key + i) * vectors + j]);
  }
  EACH(j, vectors) {
    most[0][j] = greater(greater(most[0][j], most[1][j]), greater(most[2][j], most[3][j]));
    factors[j] = exp_below(maxima[j], most[0][j]);
    maxima[j] = most[0][j], total[j] = 0;
  }
  // In one loop, the chain of each exponential would be too long for the core to overlap enough of them.
  TW_ROLLED
  for (lanes *x = scores; x < scores + keys * vectors;) {
    EACH(i, 4) EACH(j, vectors) *x = exponent_of(*x, most[0][j]), ++x;
  }
  const tw_index together = vectors > 2 ? 1 : 4 / vectors;
  TW_ROLLED
  for (lanes *x = scores; x < scores + keys * vectors;) {
    EACH(i, together) EACH(j, vectors) total[j] += *x = TW_EXP2_NONPOSITIVE(*x), ++x;
  }
  EACH(j, vectors) totals[j] = multiply_add(total[j], totals[j], factors[j]);
}

// Rows past the part's end repeat its last one, and store the same result again.
TW_INLINE_LATER void store_panel(const tw_attention_part *part, uint32_t element, tw_index row, const lanes *sums,
                                 const lanes *totals, tw_index vectors) {
  const tw_index size = tw_attention_bytes(element), columns = part->value_depth;
  char *found[MOST_VECTORS * LANES];
  find_rows(found, part, &part->out, 0, row, vectors * LANES);
  TW_ROLLED
  for (tw_index j = 0; j < vectors && row + j * LANES < part->end_row; ++j) {
    const lanes factor = normaliser(totals[j]);
    char *const *rows = found + j * LANES;
    TW_ROLLED
    for (tw_index column = 0; column < columns; column += 4) {
      lanes x[4];
      EACH(i, 4) x[i] = sums[(column + i) * vectors + j] * factor;
      transpose_fours(x);
      if (TW_GOES_ON(columns - column >= 4)) {
        EACH(i, LANES) store_four(element, rows[i] + column * size, four_of(x[i % 4], i / 4));
      } else {
        four copies[LANES];
        EACH(i, LANES) copies[i] = four_of(x[i % 4], i / 4);
        TW_ROLLED
        for (tw_index i = 0; i < LANES; ++i) store_some(element, rows[i] + column * size, copies[i], columns - column);
      }
    }
  }
}

// Writes a row as f32, with zeros up to a multiple of 4.
TW_INLINE_LATER void widen_row(float *to, uint32_t element, const char *from, tw_index count) {
  const tw_index size = tw_attention_bytes(element);
  tw_index i = 0;
  TW_ROLLED
  for (; i + LANES <= count; i += LANES) *(lanes *)(to + i) = load_lanes(element, from + i * size);
  TW_ROLLED
  for (; i < count; i += 4) *(four *)(to + i) = load_some(element, from + i * size, size, count - i);
}

typedef struct {
  const char *data;
  tw_index stride;
} f32_rows;

// A copy has the type that tiles read, and a stride that suits the caches.
TW_INLINE_LATER f32_rows rows_to_read(bool is_shared, float *copy, tw_index padded, uint32_t element, const char *from,
                                      tw_index stride, tw_index rows, tw_index columns) {
  if (element == TW_F32 && (!is_shared || (uintptr_t)stride <= CLOSE_STRIDE)) return (f32_rows){from, stride};
  TW_ROLLED
  for (tw_index i = 0; i < rows; ++i) widen_row(copy + i * padded, element, from + i * stride, columns);
  return (f32_rows){(const char *)copy, padded * sizeof(float)};
}

TW_INLINE_LATER void attend_along_rows(const tw_attention_part *part, uint32_t flags, tw_index height,
                                       tw_index vectors) {
  const uint32_t element = flags & TW_TYPE_MASK;
  const tw_index width = vectors * LANES, first_row = part->first_row, end_row = part->end_row;
  const tw_index depth = part->depth, columns = part->value_depth, block = part->blocks.keys;
  const tw_attention_layout at = tw_lay_out_attention(&part->blocks, (tw_attention_tile){width, height, LANES, false});
  float *scratch = (float *)part->scratch;
  lanes *scores = (lanes *)(scratch + at.scores);
  const bool is_shared = end_row - first_row > FEW_TILES * width;
  const tw_index end_key = keys_seen(part, end_row);
  uint64_t multiplies = 0;
  // With no keys, one empty block leaves zeros.
  TW_ROLLED
  for (tw_index key = 0; key < end_key || !key; key += block) {
    const tw_index most_keys = tw_min(block, end_key - key);
    const f32_rows k = rows_to_read(is_shared, scratch + at.keys, at.depth, element, part->k + key * part->k_stride,
                                    part->k_stride, most_keys, depth);
    const f32_rows v = rows_to_read(is_shared, scratch + at.values, at.value_depth, element,
                                    part->v + key * part->v_stride, part->v_stride, most_keys, columns);
    TW_ROLLED
    for (tw_index row = first_row; row < end_row; row += width) {
      const tw_index left = keys_seen(part, row + width - 1) - key, keys = tw_min(left, block), place = row - first_row;
      if (left <= 0 && key) continue;
      lanes *queries = (lanes *)(scratch + at.queries + place * at.depth);
      lanes *sums = (lanes *)(scratch + at.sums + place * at.value_depth);
      lanes *maxima = (lanes *)(scratch + at.maxima + place), *totals = (lanes *)(scratch + at.totals + place);
      if (!key) {
        char *rows[MOST_VECTORS * LANES];
        find_rows(rows, part, &part->q, 0, row, width);
        transpose_rows(queries, false, element, rows, tw_attention_bytes(element), depth, part->query_scale, vectors);
        EACH(j, vectors) maxima[j] = LOWEST, totals[j] = 0;
      }
      lanes factors[MOST_VECTORS];
      multiply_panel(scores, NULL, k.data, k.stride, sizeof(float), queries, depth, keys, height, vectors);
      scale_scores(scores, keys * vectors, part);
      if (TW_MASK_OF(flags)) add_mask(scores, part, TW_MASK_OF(flags), row, key, keys, vectors);
      if (part->is_causal) hide_later_keys(scores, part, row, key, keys, vectors);
      weigh_panel(scores, keys, maxima, totals, factors, vectors);
      const lanes *earlier = key ? factors : NULL;
      multiply_panel(sums, earlier, v.data, sizeof(float), v.stride, scores, keys, columns, height, vectors);
      if (left <= block) store_panel(part, element, row, sums, totals, vectors);
    }
    if (is_interrupted(part, &multiplies, end_row - first_row, most_keys)) return;
  }
}

#endif
