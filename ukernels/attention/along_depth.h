// The attention kernel for few rows, such as one query against a long cache. Its vectors run along the depth. It
// reads keys and values where they lie, a few at a time, and all the tiles of rows take those from L1.
//
// A tile has 1, 2 or 4 rows, and its scores are [keys][rows]. So each lane of them belongs to one row.
// The file that includes this also defines `multiply_add`, and MOST_ROWS and MOST_KEYS for its largest tile.
#ifndef TW_ATTENTION_ALONG_DEPTH_H
#define TW_ATTENTION_ALONG_DEPTH_H

#include "attention/elements.h"

// A pass reads this many keys or values. They lie far apart, and the next pass takes their neighbours: the hardware
// prefetches several such streams faster than one.
enum { STREAMS = 8 };

TW_INLINE_LATER void clear(float *to, tw_index count) {
  TW_ROLLED
  for (tw_index i = 0; i < count; i += LANES) *(lanes *)(to + i) = 0;
}

// The sum of each vector's lanes.
TW_INLINE_LATER four sums_of_lanes(const lanes x[4]) {
  const lanes even = zip_low(x[0], x[2]) + zip_high(x[0], x[2]), odd = zip_low(x[1], x[3]) + zip_high(x[1], x[3]);
  const lanes all = zip_low(even, odd) + zip_high(even, odd);
  four total = four_of(all, 0);
  EACH(i, FOURS - 1) total += four_of(all, i + 1);
  return total;
}

// Some whole vectors of each key or value.
typedef struct {
  const char *data;
  tw_index stride, depth;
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

// Keys first, first + spread, and so on.
typedef struct {
  tw_index first, spread, keys;
} pass;

// The one that follows `done` of a block's keys. An odd spread keeps the streams in different sets of the caches.
TW_INLINE pass pass_after(tw_index done, tw_index keys) {
  const tw_index spread = (keys / STREAMS - 1) | 1;
  if (done < spread * STREAMS) return (pass){done / STREAMS, spread, STREAMS};
  return (pass){done, 1, tw_min(keys - done, STREAMS)};
}

// The hardware does not follow rows with gaps between them, so this asks for the one after each of a pass.
TW_INLINE_LATER void prefetch_after(strip x, pass pass, uint32_t element) {
  const tw_index bytes = x.depth * tw_attention_bytes(element);
  if ((uintptr_t)x.stride < 2 * (uintptr_t)bytes) return;
  TW_ROLLED
  for (tw_index offset = 0; offset < bytes + TW_CACHE_LINE - 1; offset += TW_CACHE_LINE) {
    const char *first = x.data + (pass.first + 1) * x.stride + tw_min(offset, bytes - 1);
    EACH(i, STREAMS) __builtin_prefetch(first + i * pass.spread * x.stride, 0, 2);
  }
}

// Adds to the scores of `width` keys of a pass, from `first`. Those past its end repeat the last.
TW_INLINE_LATER void score_tile(float *scores, const lanes *queries, uint32_t element, strip k, pass pass,
                                tw_index first, tw_index height, tw_index width) {
  const tw_index size = tw_attention_bytes(element);
  lanes sums[MOST_KEYS * MOST_ROWS];
  const char *row[MOST_KEYS];
  EACH(j, width) row[j] = k.data + (pass.first + tw_min(first + j, pass.keys - 1) * pass.spread) * k.stride;
  EACH(i, width * height) sums[i] = 0;
  TW_ROLLED
  for (tw_index step = 0; TW_GOES_ON(step < k.depth); step += LANES, queries += height) {
    EACH(j, width) {
      const lanes x = load_lanes(element, row[j] + step * size);
      EACH(i, height) sums[j * height + i] = multiply_add(sums[j * height + i], queries[i], x);
    }
  }
  scores += (pass.first + first * pass.spread) * height;
  EACH(i, width * height / 4) {
    const four x = sums_of_lanes(&sums[4 * i]);
    if (height == 4) ((four *)scores)[i * pass.spread] += x;
    else EACH(j, 4) scores[(4 * i + j) / height * pass.spread * height + j % height] += x[j];
  }
}

// Adds the weighted values of a pass to `vectors` of the sums, which are [depth / LANES][rows].
TW_INLINE_LATER void sum_tile(lanes *out, const float *weights, uint32_t element, const char *values, tw_index stride,
                              tw_index keys, tw_index height, tw_index vectors) {
  lanes sums[MOST_KEYS * MOST_ROWS];
  EACH(i, vectors * height) sums[i] = 0;
  EACH(key, keys) {
    EACH(j, vectors) {
      const lanes x = load_lanes(element, values + key * stride + j * LANES * tw_attention_bytes(element));
      EACH(i, height) sums[j * height + i] = multiply_add(sums[j * height + i], weights[key * height + i], x);
    }
  }
  EACH(i, vectors * height) out[i] += sums[i];
}

TW_INLINE_LATER void sum_pass(lanes *out, const float *scores, uint32_t element, strip v, pass pass, tw_index height,
                              tw_index vectors) {
  const tw_index bytes = LANES * tw_attention_bytes(element), stride = pass.spread * v.stride;
  const char *values = v.data + pass.first * v.stride;
  float weights[STREAMS * MOST_ROWS];
  EACH(key, STREAMS) {
    const float *own = scores + (pass.first + key * pass.spread) * height;
    __builtin_memcpy(weights + key * height, own, height * sizeof(float));
  }
  tw_index j = 0;
  TW_ROLLED
  for (; pass.keys == STREAMS && (j + vectors) * LANES <= v.depth; j += vectors) {
    // LLVM would broadcast all the weights before this loop, and spill them.
    const float *again = weights;
    TW_FORGET(again);
    sum_tile(out + j * height, again, element, values + j * bytes, stride, STREAMS, height, vectors);
  }
  TW_ROLLED
  for (; j * LANES < v.depth; ++j) {
    if (pass.keys == STREAMS) {
      sum_tile(out + j * height, weights, element, values + j * bytes, stride, STREAMS, height, 1);
      continue;
    }
    TW_ROLLED
    for (tw_index key = 0; key < pass.keys; ++key) {
      sum_tile(out + j * height, weights + key * height, element, values + key * stride + j * bytes, 0, 1, height, 1);
    }
  }
}

// Gives each lane the greatest, or else the sum, of all the lanes of its row.
TW_INLINE_LATER lanes over_row(lanes x, bool is_sum, tw_index height) {
#define COMBINED(a, b) (is_sum ? a + b : a > b ? a : b)
  four some = four_of(x, 0);
  EACH(i, FOURS - 1) some = COMBINED(some, four_of(x, i + 1));
  if (height <= 2) some = COMBINED(some, some.zwxy);
  if (height == 1) some = COMBINED(some, some.yxwz);
  EACH(i, FOURS) x = with_four(x, i, some);
  return x;
#undef COMBINED
}

// Turns `count` vectors of scores into their weights under the new maxima, and gives the factors that bring earlier
// sums under those.
TW_INLINE_LATER lanes weigh_lanes(lanes *scores, tw_index count, lanes *maxima, lanes *totals, tw_index height) {
  lanes most = *maxima, total = 0;
  TW_ROLLED
  for (tw_index i = 0; i < count; ++i) most = greater(most, scores[i]);
  most = over_row(most, false, height);
  TW_ROLLED
  for (tw_index i = 0; i < count; ++i) total += scores[i] = exp_below(scores[i], most);
  const lanes factors = exp_below(*maxima, most);
  *maxima = most, *totals = multiply_add(total, *totals, factors);
  return factors;
}

// Adds the mask to a tile's scores, and hides those that a row does not see, up to `padded` keys.
TW_INLINE_LATER void mask_lanes(float *scores, const tw_attention_part *part, uint32_t element, tw_index row,
                                tw_index first_key, tw_index keys, tw_index padded, tw_index height) {
  const tw_index stride = part->mask_key_stride;
  if (element) {
    char *rows[MOST_ROWS];
    find_rows(rows, part, &part->mask, first_key * stride, row, height);
    TW_ROLLED
    for (tw_index key = 0; key < keys; key += 4) {
      four added[MOST_ROWS];
      EACH(i, height) {
        const four x = load_some(element, rows[i] + key * stride, stride, keys - key);
        EACH(j, 4) added[(j * height + i) / 4][(j * height + i) % 4] = x[j];
      }
      EACH(i, height) ((four *)(scores + key * height))[i] += added[i];
    }
  }
  TW_ROLLED
  for (tw_index i = 0; i < height; ++i) {
    TW_ROLLED
    for (tw_index key = tw_max(keys_seen(part, row + i) - first_key, 0); key < padded; ++key) {
      scores[key * height + i] = MINUS_INFINITY;
    }
  }
}

// `depth` of each row from `first`, scaled, as [depth / LANES][rows]. Zeros fill the last vector.
TW_INLINE_LATER void pack_queries(lanes *to, const tw_attention_part *part, uint32_t element, tw_index row,
                                  tw_index first, tw_index depth, tw_index height) {
  const tw_index size = tw_attention_bytes(element);
  char *rows[MOST_ROWS];
  find_rows(rows, part, &part->q, first * size, row, height);
  TW_ROLLED
  for (tw_index i = 0; i < height; ++i) {
    TW_ROLLED
    for (tw_index step = 0; step < depth; step += LANES) {
      const char *from = rows[i] + step * size;
      lanes copy = 0;
      if (depth - step < LANES) gather((char *)&copy, from, size, depth - step, size), from = (char *)&copy;
      to[step / LANES * height + i] = load_lanes(element, from) * part->query_scale;
    }
  }
}

TW_INLINE_LATER void store_rows(const tw_attention_part *part, uint32_t element, tw_index row, const lanes *sums,
                                lanes totals, tw_index height) {
  const tw_index size = tw_attention_bytes(element), columns = part->value_depth;
  const lanes factors = normaliser(over_row(totals, true, height));
  char *rows[MOST_ROWS];
  find_rows(rows, part, &part->out, 0, row, height);
  TW_ROLLED
  for (tw_index i = 0; i < tw_min(height, part->end_row - row); ++i) {
    TW_ROLLED
    for (uintptr_t j = 0; j < (uintptr_t)columns; j += 4) {
      const four x = ((const four *)&sums[j / LANES * height + i])[j % LANES / 4];
      store_some(element, rows[i] + j * size, x * factors[i], columns - j);
    }
  }
}

// Over the rows of `part`, counted from its first.
#define EACH_TILE(row) TW_ROLLED for (tw_index row = 0; row < part->end_row - part->first_row; row += height)

// Adds to the scores of all rows, for one block of keys.
TW_INLINE_LATER void score_block(const tw_attention_part *part, const tw_attention_layout *at, uint32_t element,
                                 tw_index first_key, tw_index keys, tw_index height, tw_index width) {
  float *scratch = (float *)part->scratch;
  const tw_index depth = part->depth, piece = part->blocks.depth;
  // If the scratch memory cannot hold whole queries, each block of keys goes over their pieces again.
  const bool keeps_queries = depth <= piece;
  TW_ROLLED
  for (tw_index first = 0; first < depth;) {
    const strip k = strip_of(element, part->k + first_key * part->k_stride, part->k_stride, keys, first,
                             tw_min(depth, first + piece), scratch + at->keys);
    float *queries = scratch + at->queries + (keeps_queries ? first * height : 0);
    if (!first_key || !keeps_queries) {
      EACH_TILE(row) {
        pack_queries((lanes *)(queries + row * at->depth), part, element, part->first_row + row, first,
                     tw_min(k.depth, depth - first), height);
      }
    }
    TW_ROLLED
    for (tw_index done = 0; done < keys; done += STREAMS) {
      const pass pass = pass_after(done, keys);
      prefetch_after(k, pass, element);
      TW_ROLLED
      for (tw_index key = 0; key < pass.keys; key += width) {
        EACH_TILE(row) {
          float *scores = scratch + at->scores + row * part->blocks.keys;
          score_tile(scores, (lanes *)(queries + row * at->depth), element, k, pass, key, height, width);
        }
      }
    }
    first += k.depth;
  }
}

// Adds the weighted values of one block to `sums`, for all rows.
TW_INLINE_LATER void sum_block(float *sums, const tw_attention_part *part, const tw_attention_layout *at,
                               uint32_t element, tw_index first_key, tw_index keys, tw_index height, tw_index width) {
  float *scratch = (float *)part->scratch;
  TW_ROLLED
  for (tw_index first = 0; first < part->value_depth;) {
    const strip v = strip_of(element, part->v + first_key * part->v_stride, part->v_stride, keys, first,
                             part->value_depth, scratch + at->keys);
    TW_ROLLED
    for (tw_index done = 0; done < keys; done += STREAMS) {
      const pass pass = pass_after(done, keys);
      prefetch_after(v, pass, element);
      EACH_TILE(row) {
        const float *weights = scratch + at->scores + row * part->blocks.keys;
        sum_pass((lanes *)(sums + row * at->value_depth + first * height), weights, element, v, pass, height, width);
      }
    }
    first += v.depth;
  }
}

TW_INLINE_LATER void attend_along_depth(const tw_attention_part *given, uint32_t flags, tw_index height,
                                        tw_index width) {
  // No store can change a copy, so its members stay in registers.
  const tw_attention_part copy = *given, *part = &copy;
  const uint32_t element = flags & TW_TYPE_MASK;
  const tw_index first_row = part->first_row, rows = tw_round_up(part->end_row - first_row, height);
  const tw_index end_key = keys_seen(part, part->end_row), block = part->blocks.keys;
  const tw_attention_layout at = tw_lay_out_attention(&part->blocks, (tw_attention_tile){height, width, LANES, true});
  float *scratch = (float *)part->scratch, *scores = scratch + at.scores;
  // A block has sums of its own, so that those of a long cache keep growing.
  float *sums = scratch + at.sums, *block_sums = scratch + at.values;
  lanes *maxima = (lanes *)(scratch + at.maxima), *totals = (lanes *)(scratch + at.totals);
  uint64_t multiplies = 0;
  EACH_TILE(row) maxima[row] = LOWEST, totals[row] = 0;
  clear(sums, rows * at.value_depth);
  TW_ROLLED
  for (tw_index key = 0; key < end_key; key += block) {
    const tw_index keys = tw_min(block, end_key - key), padded = tw_round_up(keys, tw_max(LANES, STREAMS));
    lanes factors[TW_MOST_ROWS_ALONG_DEPTH];
    EACH_TILE(row) clear(scores + row * block, padded * height);
    score_block(part, &at, element, key, keys, height, width);
    EACH_TILE(row) {
      float *own = scores + row * block;
      scale_scores((lanes *)own, padded / LANES * height, part);
      mask_lanes(own, part, TW_MASK_OF(flags), first_row + row, key, keys, padded, height);
      factors[row] = weigh_lanes((lanes *)own, padded / LANES * height, maxima + row, totals + row, height);
    }
    clear(block_sums, rows * at.value_depth);
    sum_block(block_sums, part, &at, element, key, keys, height, width);
    EACH_TILE(row) {
      lanes *earlier = (lanes *)(sums + row * at.value_depth), *own = (lanes *)(block_sums + row * at.value_depth);
      TW_ROLLED
      for (tw_index column = 0; column < part->value_depth; column += LANES, earlier += height, own += height) {
        EACH(i, height) earlier[i] = multiply_add(own[i], earlier[i], factors[row][i]);
      }
    }
    if (is_interrupted(part, &multiplies, rows, keys)) return;
  }
  EACH_TILE(row) {
    store_rows(part, element, first_row + row, (lanes *)(sums + row * at.value_depth), totals[row], height);
  }
}

#endif
