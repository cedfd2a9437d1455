"""The header's functions run natively, as C and as C++, and what they lay out runs in the model."""

import ctypes

import numpy as np
import pytest
from chip import TILES, assert_tile_ran, build_for_runtime, compile_c, operands, reference, tile_id

from guarded import guarded
from tilewright.compiler import toolchain
from tilewright.et_soc1.header import header
from tilewright.et_soc1.layout import PaddedProduct
from tilewright.et_soc1.model import firmware

ADDRESSES = {"lhs": 0x82_0000_0040, "rhs": 0x82_1000_0080, "out": 0x82_2000_00C0, "acc": 0x82_3000_0100}
GAP = 3  # elements between the rows of the host's matrices

HOST = """
#include "NAME.h"
#include "NAME.h"
EXPORT void NAME_describe(const int64_t *sizes, tw_et_soc1_arguments *given, int64_t *bytes) {
  *given = NAME_arguments(sizes[0], sizes[1], sizes[2]);
  bytes[0] = NAME_lhs_bytes(given), bytes[1] = NAME_rhs_bytes(given);
  bytes[2] = NAME_out_bytes(given), bytes[3] = NAME_acc_bytes(given);
}
EXPORT void NAME_pack(const tw_et_soc1_arguments *given, void *lhs, void *rhs, void *acc,
                      const OPERAND *a, const OPERAND *b, const RESULT *c) {
  NAME_pack_lhs(given, lhs, a, given->k + GAP);
  NAME_pack_rhs(given, rhs, b, given->n + GAP);
  NAME_pack_acc(given, acc, c, given->n + GAP);
}
EXPORT void NAME_unpack(const tw_et_soc1_arguments *given, RESULT *c, const void *out) {
  NAME_unpack_out(given, c, given->n + GAP, out);
}
"""


@pytest.fixture(scope="module", params=["c99", "c++11"])
def host(request, tmp_path_factory):
    """One library with the headers of all tiles."""
    headers = {f"{name_of(each)}.h": header(each, name_of(each), True, declares=True) for each in TILES}
    source = "".join(
        HOST.replace("NAME", name_of(each))
        .replace("OPERAND", each.element("lhs").c)
        .replace("RESULT", each.element("out").c)
        for each in TILES
    )
    language = ["-xc++", '-DEXPORT=extern "C"'] if "++" in request.param else ["-DEXPORT="]
    compiled = compile_c(source, headers, *language, f"-std={request.param}", f"-DGAP={GAP}", "-fPIC")
    path = tmp_path_factory.mktemp("host") / "host.so"
    path.write_bytes(toolchain.run("ld.lld", ["-shared", "host.o"], {"host.o": compiled}, "a test"))
    library = ctypes.CDLL(str(path))

    def call(chosen, function, *arrays):
        library[f"{name_of(chosen)}_{function}"](*(ctypes.c_void_p(each.ctypes.data) for each in arrays))

    return call


def name_of(chosen):
    return f"product{TILES.index(chosen)}"


def with_gaps(matrix):
    return np.pad(matrix, [(0, 0), (0, GAP)], constant_values=77)


def lay_out(host, chosen, sizes, matrices):
    """The arguments, and the bytes of each matrix."""
    given, counts = np.empty(11, np.int64), np.empty(4, np.int64)
    host(chosen, "describe", np.array(sizes, np.int64), given, counts)
    padded = {
        name: guarded(np.full(count, 0xFF, np.uint8)) for name, count in zip(ADDRESSES, counts, strict=True)
    }
    host(chosen, "pack", given, *(padded[name] for name in matrices), *map(with_gaps, matrices.values()))
    return given, {name: content.tobytes() for name, content in padded.items()}


@pytest.mark.parametrize("chosen", TILES, ids=tile_id)
def test_c_and_python_agree(host, chosen):
    m0, n0, k0 = chosen.shape
    for sizes in [
        (1, 1, 1),
        (0, 3, 2),
        (3, 0, 2),
        (2, 3, 0),
        (m0, n0, k0),
        (m0 + 1, 2 * n0 + 17, 2 * k0 + 3),
    ]:
        matrices, product = operands(chosen, sizes, True), PaddedProduct(chosen, *sizes, True)
        given, padded = lay_out(host, chosen, sizes, matrices)
        assert given.tolist() == list(product.arguments().values())
        for name, matrix in matrices.items():
            assert padded[name] == product.matrices[name].pack(matrix)


@pytest.mark.parametrize("chosen", TILES, ids=tile_id)
def test_what_the_host_lays_out_gives_the_product(host, chosen):
    m0, n0, k0 = chosen.shape
    sizes = m0 + 1, n0 + 3, k0 + 5
    matrices = operands(chosen, sizes, accumulates=True)
    given, padded = lay_out(host, chosen, sizes, matrices)
    given[4:8] = list(ADDRESSES.values())
    data = {address: padded[name] for name, address in ADDRESSES.items()}
    machine = firmware.launch(
        build_for_runtime(chosen, True), given.tobytes(), data, 1 << TILES.index(chosen)
    )
    assert_tile_ran(chosen, machine.counts, sizes)
    result = with_gaps(np.zeros_like(matrices["acc"]))
    host(
        chosen,
        "unpack",
        given,
        result,
        np.frombuffer(machine.read(ADDRESSES["out"], len(padded["out"])), np.uint8),
    )
    np.testing.assert_array_equal(result, with_gaps(reference(matrices)))
