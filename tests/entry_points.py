"""Checks of the C entry points, called from C through tilewright.h. Each takes a `Caller`."""

import itertools

import numpy as np

from availability import program_for, skipping_if_unavailable
from step_lists import applied, assert_close
from tilewright.compiler.linker import Linked
from tilewright.library import library_for
from tilewright.runtime.dtypes import dtype_of
from tools import harness
from tools.harness import Call, values
from tools.harness.values import Rows

INNER, OUTER = 0x100, 0x200


class Caller:
    """Links C with the library as a user's module is linked, and runs it."""

    def __init__(self, target):
        self.target, self.library = target, library_for(target)

    def compiled(self, source, *flags):
        text = f'#include "tilewright.h"\ntypedef tw_index word;\n{source}'
        return harness.compile_c(text, self.target, f"-I{self.library.folder}", *flags)

    def program(self, source):
        return program_for(Linked(self.compiled(source, "-emit-llvm"), self.target, quick=True))

    def run(self, source, calls):
        with skipping_if_unavailable():
            return self.program(source).run(calls)


def stored(elements, bits):
    """The memory that holds the low `bits` of each."""
    if bits >= 8:
        return elements.astype(f"u{bits // 8}")
    nibbles = np.append(elements, np.zeros(len(elements) % 2, elements.dtype)).astype(np.uint8) & 15
    return nibbles[::2] | nibbles[1::2] << 4


def tilings():
    """The matrix's sizes and strides, the tiles' sizes as stored, and the flags."""
    tiles = [(8, 1), (1, 16), (16, 2), (2, 16), (6, 4), (4, 32), (8, 8), (16, 16), (3, 5)]
    # Rows and columns short of whole tiles: none, a few, and more than a tile.
    shortfalls = [(0, 0), (1, 1), (0, 17), (17, 0)]
    cases = itertools.product(tiles, shortfalls, (0, INNER, OUTER, INNER | OUTER), (False, True))
    for (height, width), (fewer_rows, fewer_columns), flags, by_columns in cases:
        down, across = 2 + 32 // height, 1 + 32 // width
        rows, columns = down * height - fewer_rows, across * width - fewer_columns
        sizes = (down, across)[:: -1 if flags & OUTER else 1] + (height, width)[:: -1 if flags & INNER else 1]
        yield (rows, columns), (1, rows + 1) if by_columns else (columns + 3, 1), sizes, flags
    yield (5, 7), (31, 3), (2, 2, 4, 4), 0
    yield (0, 7), (7, 1), (1, 2, 4, 4), 0
    yield (0, 7), (7, 1), (0, 2, 4, 4), 0


def check_pack_and_unpack(caller, name):
    bits = caller.library.elements[name].bits
    source = f"""
        void pack(void *matrix, void *tiles, const word *n, const uint64_t *padding) {{
          tw_pack(matrix, n[0], n[1], n[2], tiles, n[3], n[4], n[9] * n[10], n[5], n[6],
                  n[7], n[8], n[9], n[10], *padding, TW_{name.upper()} | (n[11] & 0x300), tw_cpu_data);
        }}
        void unpack(void *matrix, void *tiles, const word *n) {{
          tw_unpack(tiles, n[3], n[4], n[9] * n[10], matrix, n[0], n[1], n[2], n[7], n[8], n[9], n[10],
                    n[5], n[6], TW_{name.upper()} | (n[11] & 0x300), tw_cpu_data);
        }}"""
    random, calls, expected = np.random.default_rng(0), [], []
    for number, ((rows, columns), strides, sizes, flags) in enumerate(tilings()):
        offsets, stride = (number % 3, number % 5), np.prod(sizes[1:]) + number % 4
        padding = np.array([0 if number % 7 else 0x0123_4567_89AB_CDEF], np.uint64)
        a, b, c, d = np.indices(sizes)
        in_tiles = offsets[1] + a * stride + (b * sizes[2] + c) * sizes[3] + d
        (a, b), (c, d) = (b, a) if flags & OUTER else (a, b), (d, c) if flags & INNER else (c, d)
        height, width = sizes[2:][:: -1 if flags & INNER else 1]
        row, column = a * height + c, b * width + d
        inside = (row < rows) & (column < columns)
        in_matrix = (offsets[0] + row * strides[0] + column * strides[1])[inside]
        matrix, tiles = (
            random.integers(0, 1 << 64, places.max(initial=-1) + 1, np.uint64)
            for places in (in_matrix, in_tiles)
        )
        packed, unpacked = tiles.copy(), matrix.copy()
        packed[in_tiles] = padding
        packed[in_tiles[inside]], unpacked[in_matrix] = matrix[in_matrix], tiles[in_tiles[inside]]

        numbers = [offsets[0], *strides, offsets[1], stride, rows, columns, *sizes, flags]
        words = np.array(numbers, f"i{caller.target.pointer_bits // 8}")
        for function, after in (("pack", (matrix, packed)), ("unpack", (unpacked, tiles))):
            arguments = [stored(matrix, bits), stored(tiles, bits), words, padding]
            calls.append(Call(function, arguments, "end" if number % 3 else "start", f"{function} {numbers}"))
            expected.append([stored(each, bits) for each in after])
    caller.run(source, calls)
    for call, (matrix, tiles) in zip(calls, expected, strict=True):
        assert np.array_equal(call.arguments[0], matrix), call.label
        assert np.array_equal(call.arguments[1], tiles), call.label


def strided_types(library):
    return [name for name, product in library.products.items() if product.rhs.bits >= 8]


def check_strided_and_batch_reduce(caller, types):
    product = caller.library.products[types]
    flags = f"TW_{types.upper()} | (accumulate ? TW_ACCUMULATE : 0)"
    source = f"""
        #define OPERANDS void *a, word lda, void *b, word ldb, void *c, word ldc, word M, word N, word K
        void strided(OPERANDS, word accumulate) {{
          tw_matmul_strided(a, lda, b, ldb, c, ldc, M, N, K, {flags}, 0, tw_cpu_data);
        }}
        void reduce(OPERANDS, word accumulate, word count) {{
          tw_batch_reduce(a, lda, K, b, ldb, K * ldb, c, ldc, M, N, K, count, {flags}, 0, tw_cpu_data);
        }}"""
    # The last two are deeper and taller than what the stack holds of packed operands and of sums.
    shapes = [
        (0, 5, 3),
        (5, 0, 3),
        (3, 5, 0),
        (1, 1, 1),
        (7, 2, 9),
        (33, 65, 18),
        (9, 70, 1031),
        (530, 17, 5),
    ]
    random, calls, checks = np.random.default_rng(0), [], []
    for number, ((m, n, k), count, adds) in enumerate(itertools.product(shapes, (None, 0, 3), (False, True))):
        # Only sums can be added to.
        accumulate = adds and product.out == product.sum
        kind = values.KINDS[number % 3] if k < 1000 else values.SMALL
        given = values.operands(random, product, m, n, k * (1 if count is None else count), kind)
        lhs, rhs = Rows(given.lhs, product.lhs, 1), Rows(given.rhs.T, product.rhs, 2)
        out = Rows(given.addend, product.out, 3, blank=not accumulate)
        arguments = [lhs.read_only(), lhs.stride, rhs.read_only(), rhs.stride, out.memory, out.stride]
        arguments += [m, n, k, accumulate, count or 0]
        label = f"{types} {m}x{n}x{k}, {count=}, {accumulate=}"
        calls.append(
            Call("strided" if count is None else "reduce", arguments, "start" if adds else "end", label)
        )
        checks.append((out, given, accumulate))
    caller.run(source, calls)
    for call, (out, given, accumulate) in zip(calls, checks, strict=True):
        assert out.gaps_are_intact(), call.label
        assert values.mistake(out.read(), given, product, accumulate) is None, call.label


def check_epilogue(caller):
    source = """
        void layer(void *a, void *b, void *c, word M, word N, word K, int32_t *bias, float *scale) {
          const float zero_point = 3, low = -100, high = 120;
          const tw_epilogue steps = {bias, scale, &zero_point, &low, &high};
          const uint32_t flags = TW_S8S8S32 | TW_BIAS | TW_SCALE | TW_ZERO_POINT | TW_LOW | TW_HIGH;
          tw_matmul_strided(a, K, b, N, c, N, M, N, K, flags | TW_OUTPUT(TW_S8), &steps, tw_cpu_data);
        }"""
    m, n, k, random = 270, 67, 301, np.random.default_rng(0)
    a, b = (random.integers(-8, 9, shape, np.int8) for shape in ((m, k), (k, n)))
    bias, scale = (
        random.integers(-99, 99, n, np.int32),
        np.float32(2) ** -random.integers(1, 5, n).astype("f4"),
    )
    out = np.zeros((m, n), np.int8)
    caller.run(source, [Call("layer", [a, b, out, m, n, k, bias, scale])])
    assert np.array_equal(out, np.rint(np.clip((a.astype(int) @ b + bias) * scale + 3, -100, 120)))


STEP_LIST = """
    static void causal(void *values, word count, const tw_step_input *at) {
      float *x = values;
      const float *fill = at->operands[0];
      const word last = at->row + *(int32_t *)at->context;
      for (word i = 0; i < count; ++i) x[i] = at->column + i > last ? fill[i] : x[i];
    }
    int32_t layer(void *a, void *b, void *c, word M, word N, word K, float *scale, int8_t *residual,
                  float *fill) {
      int32_t diagonal = 2;
      const tw_step steps[] = {
          {TW_STEP_MULTIPLY, {{scale, TW_PER_COLUMN, .type = TW_F32}}},
          {TW_STEP_GELU},
          {TW_STEP_ADD, {{residual, TW_PER_ELEMENT, N, TW_S8}}},
          {TW_STEP_CALL, {{fill, TW_PER_ROW}}, causal, &diagonal},
      };
      const tw_epilogue epilogue = {.steps = steps, .step_count = 4};
      return tw_matmul_strided(a, K, b, N, c, N, M, N, K, TW_S8S8S32 | TW_STEPS | TW_OUTPUT(TW_F32),
                               &epilogue, tw_cpu_data);
    }"""
BAD_LISTS = [
    "{TW_STEP_ADD}",
    "{0}",
    "{TW_STEP_CALL}",
    "{TW_STEP_ADD, {{c, 5}}}",
    "{TW_STEP_ADD, {{c, TW_PER_ALL, .type = TW_S4}}}",
    "{TW_STEP_REQUANTIZE, {{c, TW_PER_ALL}, {c, TW_PER_ALL}}}",
]


def check_step_lists(caller):
    refused = (
        f"int32_t bad{number}(void *c) {{ const tw_step step = {step}; return tw_matmul_strided("
        "c, 1, c, 1, c, 1, 1, 1, 1, TW_F32F32F32 | TW_STEPS, &(tw_epilogue){.steps = &step, 1},"
        "tw_cpu_data); }"
        for number, step in enumerate(BAD_LISTS)
    )
    m, n, k, random = 41, 67, 30, np.random.default_rng(0)
    a, b, residual = (random.integers(-8, 9, shape, np.int8) for shape in ((m, k), (k, n), (m, n)))
    scale, fill = (random.random(size, np.float32) / 64 for size in (n, m))
    out, untouched = np.zeros((m, n), np.float32), np.full(1, 3, np.float32)
    calls = [Call("layer", [a, b, out, m, n, k, scale, residual, fill])]
    calls += (Call(f"bad{number}", [untouched]) for number in range(len(BAD_LISTS)))
    statuses = caller.run(STEP_LIST + "".join(refused), calls)
    assert [status & 0xFF for status in statuses] == [0, *[1] * len(BAD_LISTS)] and untouched == 3
    values = applied(a.astype(int) @ b, [("multiply", scale), "gelu", ("add", residual)])
    assert_close(out, np.where(np.tri(m, n, 2), values, fill[:, None]))


def check_rounding_and_unknown_types(caller):
    """No tile has this shape, and the generic one rounds each sum unless it may skip that."""
    flags = {
        "rounds": "TW_F16F16F16",
        "skips": "TW_F16F16F16 | TW_SKIP_INTERMEDIATE_ROUNDINGS",
        "unknown": "0x7f",
    }
    source = "".join(
        f"void {name}(void *a, void *b, void *c) {{"
        f"tw_mmt4d(a, 0, 0, b, 0, 0, c, 0, 0, 1, 1, 1, 1, 1, 3, {value} | TW_ALLOW_GENERIC, tw_cpu_data); }}"
        for name, value in flags.items()
    )
    half = dtype_of(caller.library.elements["f16"])
    outs = {name: np.full(1, 7, half) for name in flags}
    caller.run(
        source, [Call(name, [np.array([2048, 1, 1], half), np.ones(3, half), outs[name]]) for name in flags]
    )
    assert {name: out[0] for name, out in outs.items()} == {"rounds": 2048, "skips": 2050, "unknown": 7}


def has_tile_function(types):
    """C for has_<types>(M0, N0, K0, cpu_data)."""
    return (
        f"word has_{types}(word M0, word N0, word K0, const uint64_t *cpu_data) {{"
        f"return tw_mmt4d_info(M0, N0, K0, TW_{types.upper()}, cpu_data); }}\n"
    )


def cpu_data(word):
    return np.array([word, *[0] * 7], np.uint64)


def check_info_and_query(caller, targets):
    """The answers follow the `cpu_data` of each of `targets`, which need not be CPUs that can run here."""
    products = caller.library.products
    source = "".join(
        has_tile_function(types)
        + f"""void query_{types}(word role, tw_query_result *result, const uint64_t *cpu_data) {{
            const tw_query_params params = {{role | TW_QUERY_{types.upper()}, 100, 100, cpu_data}};
            tw_query_tile_sizes_2d(&params, result);
        }}"""
        for types in products
    )
    calls, answers, queries = [], [], []
    for types, target in itertools.product(products, targets):
        tiles = [tile for tile in caller.library.tiles_of(types) if tile.op == "mmt4d" and tile.shape]
        usable, bits = [tile for tile in tiles if tile.runs_on(target)], cpu_data(target.cpu_data)
        shapes = {tile.shape for tile in usable}
        widthless = {tile.shape[::2] for tile in usable if tile.any_width}
        for shape in sorted({(5, 3, 6), *(tile.shape for tile in tiles)}):
            calls.append(Call(f"has_{types}", [*shape, bits], label=f"{types} {shape} on {target}"))
            answers.append(shape in shapes or shape[::2] in widthless)
        rates = {tile: np.prod(tile.atom) * tile.per_cycle for tile in usable}
        fastest = [tile.shape for tile in usable if rates[tile] == max(rates.values())] or [(8, 8, 4)]
        results = np.zeros((3, 2), f"i{caller.target.pointer_bits // 8}")
        roles = [Call(f"query_{types}", [role + 1, results[role], bits]) for role in range(3)]
        queries.append((roles, results, [[[m, k], [n, k], [m, n]] for m, n, k in fastest]))
    found = caller.run(source, [*calls, *(call for roles, _, _ in queries for call in roles)])
    assert [call.label for call, one, other in zip(calls, found, answers, strict=False) if one != other] == []
    for roles, results, allowed in queries:
        assert results.tolist() in allowed, roles[0]


def check_refusals(caller):
    flags = {
        "unknown": "0x7f",
        "nibbles": "TW_S8S4S32",
        "no_such_output": "TW_S8S8S32 | TW_OUTPUT(TW_F16)",
        "narrow_accumulator": "TW_F16F16F16 | TW_ACCUMULATE",
        "good": "TW_S8S8S32",
    }
    source = "".join(
        f"void {name}(void *a, void *c, int32_t *status) {{"
        f"*status = tw_matmul_strided(a, 2, a, 1, c, 1, 1, 1, 2, {value}, 0, tw_cpu_data) == TW_REFUSED; }}"
        for name, value in flags.items()
    )
    arrays = {name: [np.ones(4, np.int8), np.full(1, 7, np.int32), np.full(1, 7, np.int32)] for name in flags}
    caller.run(source, [Call(name, each) for name, each in arrays.items()])
    found = {name: (out[0], refused[0]) for name, (_, out, refused) in arrays.items()}
    assert found == dict.fromkeys(flags, (7, 1)) | {"good": (2, 0)}


def blocked_convolution(x, w, strides):
    """Of x[N, C / c0, H, W, c0] by w[K / k0, C / c0, FH, FW, c0, k0]."""
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:4], (2, 3))
    return np.einsum("nbyxcij,obijck->noyxk", windows[:, :, :: strides[0], :: strides[1]], w)


def _with_gaps(array, offset):
    """Memory with NaN in the gaps of the first three axes, each element's place, and offset and strides."""
    strides = [int(np.prod(array.shape[3:])) + 1]
    for extent in array.shape[2:0:-1]:
        strides.insert(0, strides[0] * extent + 2)
    outer = sum(index * stride for index, stride in zip(np.indices(array.shape[:3]), strides, strict=True))
    places = (offset + outer[..., None] + np.arange(strides[-1] - 1)).reshape(array.shape)
    memory = np.full(places.max(initial=-1) + 1, np.nan, np.float32)
    memory[places] = array
    return memory, places, [offset, *strides]


def check_conv_nchwc(caller, widths):
    """`widths` has each k0 to try, and whether it has a tile of its own."""
    source = """
        void convolve(void *x, void *w, void *out, const word *n) {
          tw_conv_nchwc(x, n[0], n[1], n[2], n[3], w, n[4], n[5], n[6], n[7], out, n[8], n[9], n[10], n[11],
                        n[12], n[13], n[14], n[15], n[16], n[17], n[18], n[19], n[20], n[21], n[22], n[23],
                        tw_cpu_data);
        }
        word info(word k0, word flags) { return tw_conv_nchwc_info(k0, k0, flags, tw_cpu_data); }"""
    random, calls, expected = np.random.default_rng(0), [], []
    # The output's height and width, the input's blocks, the filter, the strides and c0.
    layers = [(2, 37, 2, (3, 3), (1, 1), 0), (3, 7, 3, (1, 1), (2, 2), 0), (1, 19, 1, (2, 5), (3, 2), 3)]
    layers += [(2, 1, 4, (2, 1), (1, 1), 1), (2, 3, 0, (3, 3), (1, 1), 0), (1, 18, 2, (2, 2), (1, 3), 5)]
    for k0, layer, flags in itertools.product(widths, layers, (1, 0x101, 2)):
        height, width, blocks, taps, strides, c0 = layer
        image = [(size - 1) * stride + tap for size, stride, tap in zip(layer, strides, taps, strict=False)]
        shapes = (2, blocks, *image, c0 or k0), (2, blocks, *taps, c0 or k0, k0), (2, 2, height, width, k0)
        x, w, old = (random.integers(-9, 10, shape).astype(np.float32) for shape in shapes)
        stored = [
            _with_gaps(each, number) for number, each in enumerate((x, w, old if flags > 1 else old * np.nan))
        ]
        (out, places, _), numbers = stored[2], [number for *_, each in stored for number in each]
        expected.append(out.copy())
        # An unknown type writes nothing.
        if flags != 2:
            expected[-1][places] = blocked_convolution(x, w, strides) + (old if flags & 0x100 else 0)
        numbers += [2, 2, height, width, blocks, *taps, k0, c0 or k0, *strides, flags]
        arguments = [
            *(memory for memory, *_ in stored),
            np.array(numbers, f"i{caller.target.pointer_bits // 8}"),
        ]
        calls.append(
            Call("convolve", arguments, "end" if len(calls) % 4 else "start", f"{k0=} {layer} {flags=}")
        )
    questions = [Call("info", [k0, flags]) for flags in (1, 2) for k0 in widths]
    answers = caller.run(source, questions + calls)[: len(questions)]
    assert answers == [*widths.values(), *[0] * len(widths)]
    for call, wanted in zip(calls, expected, strict=True):
        assert np.array_equal(call.arguments[2], wanted, equal_nan=True), call.label
