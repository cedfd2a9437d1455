// Between the blocks of a file and the layout in quantized/format.h. Bits only move, as the format's table says.
#include "quantized/format.h"

typedef TW_VECTOR(uint32_t, TW_PANEL) words;
typedef struct __attribute__((packed)) {
  uint32_t value;
} file_word;

TW_INLINE void load_cells(words *cells, const char *block, const tw_move *move) {
  const char *from = block + move->place;
  if (move->size == 4) *cells = TW_LOAD_CELLS(32, TW_PANEL, from);
  else if (move->size == 2) *cells = TW_CAST(uint32_t, TW_LOAD_CELLS(16, TW_PANEL, from));
  else *cells = TW_CAST(uint32_t, TW_LOAD(uint8_t, TW_PANEL, from));
}

TW_INLINE void store_cells(const words *cells, char *block, const tw_move *move) {
  char *to = block + move->place;
  if (move->size == 4) TW_STORE_CELLS(32, to, *cells);
  else if (move->size == 2) TW_STORE_CELLS(16, to, TW_CAST(uint16_t, *cells));
  else TW_STORE(uint8_t, to, TW_CAST(uint8_t, *cells));
}

#define ROTATED(x, left) ((x) << ((left) & 31) | (x) >> (-(left) & 31))

// Columns past the last repeat that one.
TW_INLINE void import_block(const tw_move *moves, const char *file, tw_index row_stride, tw_index columns, char *block,
                            tw_index block_bytes) {
  TW_ROLLED
  for (tw_index at = 0; at < block_bytes; at += TW_PANEL) {
    ((volatile TW_IN_MEMORY(uint8_t, TW_PANEL) *)(block + at))->value = 0;
  }
  words source = 0, cells;
  TW_ROLLED
  for (const tw_move *move = moves; move->mask; ++move) {
    if (move == moves || move->source != move[-1].source) {
      TW_UNROLLED
      for (int j = 0; j < TW_PANEL; ++j) {
        source[j] = ((const file_word *)(file + tw_min(j, columns - 1) * row_stride + move->source))->value;
      }
      source = TW_LITTLE_32(source);
    }
    load_cells(&cells, block, move);
    cells |= ROTATED(source, move->rotation) & move->mask;
    store_cells(&cells, block, move);
  }
}

// Bits that no part uses become zero.
TW_INLINE void export_block(const tw_move *moves, char *file, tw_index file_bytes, int column, const char *block) {
  TW_ROLLED
  for (tw_index at = 0; at < file_bytes; ++at) ((volatile char *)file)[at] = 0;
  TW_ROLLED
  for (const tw_move *move = moves; move->mask; ++move) {
    const char *cell = block + move->place + column * move->size;
    const uint32_t bits = move->size == 4   ? TW_LOAD_CELLS(32, 1, cell)[0]
                          : move->size == 2 ? TW_LOAD_CELLS(16, 1, cell)[0] : *cell;
    ((file_word *)(file + move->source))->value |= TW_LITTLE_32(ROTATED(bits & move->mask, -move->rotation));
  }
}

TW_INLINE int32_t rearrange(char *rows, tw_index row_stride, char *weights, tw_index N, tw_index K, uint32_t flags,
                            bool imports) {
  tw_index file_bytes;
  const tw_move *moves = tw_moves_of(flags, &file_bytes);
  if (!moves || tw_quantized_size(N, K, 0, flags) < 0) return TW_REFUSED;
  const tw_format *format = tw_format_of(flags);
  const tw_index block_bytes = tw_panel_bytes(format, format->block, format->block);
  TW_ROLLED
  for (tw_index column = 0; column < N; column += TW_PANEL) {
    const tw_index columns = tw_min(TW_PANEL, N - column);
    char *file = rows + column * row_stride;
    TW_ROLLED
    for (tw_index k = 0; k < K; k += format->block, file += file_bytes, weights += block_bytes) {
      if (imports) import_block(moves, file, row_stride, columns, weights, block_bytes);
      TW_ROLLED
      for (int j = 0; !imports && j < columns; ++j) export_block(moves, file + j * row_stride, file_bytes, j, weights);
    }
  }
  return 0;
}

int32_t tw_import_rhs(const void *rows, tw_index row_stride, void *weights, tw_index N, tw_index K, uint32_t flags) {
  return rearrange((char *)rows, row_stride, weights, N, K, flags, true);
}

int32_t tw_export_rhs(const void *weights, void *rows, tw_index row_stride, tw_index N, tw_index K, uint32_t flags) {
  return rearrange(rows, row_stride, (char *)weights, N, K, flags, false);
}
