// The attention kernel for few rows, such as one query against a long cache. Its vectors run along the depth, and
// it reads keys and values where they lie.
//
// The file that includes it also defines `multiply_add`, and MOST_ROWS and MOST_KEYS for its largest tile.
#ifndef TW_ATTENTION_ALONG_DEPTH_H
#define TW_ATTENTION_ALONG_DEPTH_H

#include "attention/elements.h"

// The sum of each vector's lanes.
TW_INLINE_LATER four sums_of_lanes(const lanes x[4]) {
  const lanes even = zip_low(x[0], x[2]) + zip_high(x[0], x[2]), odd = zip_low(x[1], x[3]) + zip_high(x[1], x[3]);
  const lanes all = zip_low(even, odd) + zip_high(even, odd);
  four total = four_of(all, 0);
  EACH(i, FOURS - 1) total += four_of(all, i + 1);
  return total;
}

// Some whole vectors of each key or value. While they are read, the lines `ahead` bytes on are asked for.
typedef struct {
  const char *data;
  tw_index stride, depth, ahead;
} strip;

// From `first`, as much of the depth as can be read in place. If that is no vector, a padded copy of the rest.
TW_INLINE_LATER strip strip_of(uint32_t element, const char *rows, tw_index stride, tw_index keys, tw_index first,
                               tw_index end, float *copy) {
  const tw_index size = tw_attention_bytes(element);
  rows += first * size;
  if (end - first >= LANES) return (strip){rows, stride, (end - first) & -LANES};
  TW_ROLLED
  for (tw_index key = 0; key < keys; ++key) {
    ((lanes *)copy)[key] = 0;
    gather((char *)((lanes *)copy + key), rows + key * stride, size, end - first, size);
  }
  return (strip){(const char *)copy, sizeof(lanes), LANES};
}

// Adds to `height` rows of scores. Keys past `keys` repeat the last.
TW_INLINE_LATER void score_strip(float *scores, tw_index block, const float *queries, tw_index query_stride,
                                 uint32_t element, strip k, tw_index keys, tw_index height, tw_index width) {
  const tw_index size = tw_attention_bytes(element);
  TW_ROLLED
  for (tw_index key = 0; key < keys; key += width) {
    lanes sums[MOST_ROWS][MOST_KEYS];
    const char *row[MOST_KEYS];
    EACH(j, width) {
      row[j] = k.data + tw_min(key + j, keys - 1) * k.stride;
      EACH(i, height) sums[i][j] = 0;
    }
    TW_ROLLED
    for (tw_index step = 0; TW_GOES_ON(step < k.depth); step += LANES) {
      EACH(j, width) {
        __builtin_prefetch(row[j] + step * size + k.ahead, 0, 2);
        const lanes x = load_lanes(element, row[j] + step * size);
        EACH(i, height) sums[i][j] = multiply_add(sums[i][j], *(const lanes *)(queries + i * query_stride + step), x);
      }
    }
    EACH(i, height) EACH(j, width / 4) *(four *)(scores + i * block + key + 4 * j) += sums_of_lanes(&sums[i][4 * j]);
  }
}

// sums = sums × factors + weights × values, for `height` rows and `vectors` of the depth.
TW_INLINE_LATER void weigh_tile(float *out, tw_index out_stride, const float *factors, const float *weights,
                                tw_index block, uint32_t element, strip v, tw_index keys, tw_index height,
                                tw_index vectors) {
  const tw_index size = tw_attention_bytes(element);
  lanes sums[MOST_ROWS][MOST_KEYS];
  EACH(i, height) EACH(j, vectors) sums[i][j] = 0;
  TW_ROLLED
  for (tw_index key = 0; TW_GOES_ON(key < keys); ++key) {
    EACH(j, vectors) {
      const char *from = v.data + key * v.stride + j * LANES * size;
      if (j * LANES * size % TW_CACHE_LINE == 0) __builtin_prefetch(from + v.ahead, 0, 2);
      const lanes x = load_lanes(element, from);
      EACH(i, height) sums[i][j] = multiply_add(sums[i][j], weights[i * block + key], x);
    }
  }
  EACH(i, height) EACH(j, vectors) {
    lanes *to = (lanes *)(out + i * out_stride) + j;
    *to = multiply_add(sums[i][j], *to, factors[i]);
  }
}

TW_INLINE_LATER void weigh_strip(float *out, tw_index out_stride, const float *factors, const float *weights,
                                 tw_index block, uint32_t element, strip v, tw_index keys, tw_index height,
                                 tw_index vectors) {
  TW_ROLLED
  for (tw_index left = v.depth, done; left; left -= done, out += done, v.data += done * tw_attention_bytes(element)) {
    if (left >= (done = vectors * LANES)) weigh_tile(out, out_stride, factors, weights, block, element, v, keys, height, vectors);
    else if (vectors > 4 && left >= (done = 4 * LANES)) weigh_tile(out, out_stride, factors, weights, block, element, v, keys, height, 4);
    else done = LANES, weigh_tile(out, out_stride, factors, weights, block, element, v, keys, height, 1);
  }
}

// Turns the first `keys` scores of a row into their weights under the new maximum, and the others into zeros. Returns
// the factor that brings earlier sums under that maximum.
TW_INLINE_LATER float weigh_row(float *row, tw_index keys, tw_index block, float *maximum, float *total) {
  lanes *scores = (lanes *)row, most = *maximum, sum = 0;
  TW_ROLLED
  for (tw_index key = 0; key < block; key += LANES) {
    lanes *x = &scores[key / LANES];
    *x = TW_LANE_NUMBERS(LANES) < (int32_t)(keys - key) ? *x : (lanes)MINUS_INFINITY;
    most = greater(*x, most);
  }
  four some = four_of(most, 0);
  EACH(i, FOURS - 1) some = some > four_of(most, i + 1) ? some : four_of(most, i + 1);
  some = some > some.zwxy ? some : some.zwxy;
  most = some.x > some.y ? some.x : some.y;
  TW_ROLLED
  for (tw_index key = 0; key < block; key += LANES) sum += scores[key / LANES] = exp_below(scores[key / LANES], most);
  some = four_of(sum, 0);
  EACH(i, FOURS - 1) some += four_of(sum, i + 1);
  some += some.zwxy;
  const float factor = exp_below(*maximum, most)[0];
  *maximum = most[0], *total = *total * factor + (some.x + some.y);
  return factor;
}

TW_INLINE_LATER void attend_along_depth(const tw_attention_part *part, uint32_t flags, tw_index height, tw_index width) {
  const uint32_t element = flags & TW_TYPE_MASK;
  const tw_index first_row = part->first_row, end_row = part->end_row, size = tw_attention_bytes(element);
  const tw_index depth = part->depth, columns = part->value_depth, block = part->blocks.keys;
  const tw_attention_layout at = tw_lay_out_attention(&part->blocks, (tw_attention_tile){height, width, LANES, true});
  float *scratch = (float *)part->scratch, *scores = scratch + at.scores;
  // If the scratch memory cannot hold a whole query, each block of keys goes over its pieces again.
  const bool keeps_queries = depth <= part->blocks.depth;
  const tw_index end_key = keys_seen(part, end_row);
  uint64_t multiplies = 0;
  // With no keys, one empty block leaves zeros.
  TW_ROLLED
  for (tw_index key = 0; key < end_key || !key; key += block) {
    const char *k = part->k + key * part->k_stride, *v = part->v + key * part->v_stride;
    TW_ROLLED
    for (tw_index row = first_row; row < end_row; row += height) {
      const tw_index left = keys_seen(part, row + height - 1) - key, keys = tw_min(left, block), place = row - first_row;
      if (left <= 0 && key) continue;
      float *queries = scratch + at.queries + place * at.depth, *sums = scratch + at.sums + place * at.value_depth;
      float *maxima = scratch + at.maxima + place, *totals = scratch + at.totals + place, factors[MOST_ROWS];
      char *rows[MOST_ROWS];
      if (!key) {
        EACH(i, height) maxima[i] = LOWEST, totals[i] = 0;
        TW_ROLLED
        for (tw_index i = 0; i < height * at.value_depth; i += LANES) *(lanes *)(sums + i) = 0;
      }
      TW_ROLLED
      for (tw_index i = 0; i < height * block; i += LANES) *(lanes *)(scores + i) = 0;

      TW_ROLLED
      for (tw_index first = 0; first < depth;) {
        strip some = strip_of(element, k, part->k_stride, keys, first, tw_min(depth, first + part->blocks.depth),
                              scratch + at.keys);
        float *piece = queries + (keeps_queries ? first : 0);
        if (!key || !keeps_queries) {
          find_rows(rows, part, &part->q, first * size, row, height);
          TW_ROLLED
          for (tw_index i = 0; i < height; ++i) {
            *(lanes *)(piece + i * at.depth) = 0;
            widen_row(piece + i * at.depth, element, rows[i], tw_min(some.depth, depth - first), part->scale);
          }
        }
        some.ahead = block * some.stride;
        score_strip(scores, block, piece, at.depth, element, some, keys, height, width);
        first += some.depth;
      }

      if (TW_MASK_OF(flags)) find_rows(rows, part, &part->mask, key * part->mask_key_stride, row, height);
      TW_ROLLED
      for (tw_index i = 0; i < height; ++i) {
        const tw_index stride = part->mask_key_stride;
        TW_ROLLED
        for (tw_index j = 0; TW_MASK_OF(flags) && j < keys; j += 4) {
          *(four *)(scores + i * block + j) += load_some(TW_MASK_OF(flags), rows[i] + j * stride, stride, keys - j);
        }
        factors[i] = weigh_row(scores + i * block, tw_min(keys_seen(part, row + i) - key, keys), block, maxima + i, totals + i);
      }

      TW_ROLLED
      for (tw_index first = 0; first < columns;) {
        strip some = strip_of(element, v, part->v_stride, keys, first, columns, scratch + at.values);
        some.ahead = block * some.stride;
        weigh_strip(sums + first, at.value_depth, factors, scores, block, element, some, keys, height, width);
        first += some.depth;
      }

      if (left > block) continue;
      find_rows(rows, part, &part->out, 0, row, height);
      TW_ROLLED
      for (tw_index i = 0; i < tw_min(height, end_row - row); ++i) {
        const float factor = normaliser(totals[i])[0], *from = sums + i * at.value_depth;
        TW_ROLLED
        for (tw_index j = 0; j < columns; j += 4) store_some(element, rows[i] + j * size, *(const four *)(from + j) * factor, columns - j);
      }
    }
    if (is_interrupted(part, &multiplies, end_row - first_row, block)) return;
  }
}

#endif
