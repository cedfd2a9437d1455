"""The functions of an object, called from a user's own C in the model."""

from pathlib import Path

import numpy as np
import pytest
from chip import TARGET, compile_c, multiply, operands, reference, tile
from chip_command_line import command, write

from tilewright.compiler import toolchain
from tilewright.et_soc1 import program
from tilewright.et_soc1.launch import Launch
from tilewright.et_soc1.model.report import Breach

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def called_from_c(capsys, flags, body):
    """An object of `product`, as the command writes it, and of C that calls it."""
    write()
    command(capsys, f"compile f.mlir -o product.o {flags}")
    machine = [f"--target={TARGET.triple}", "-march=rv64imfc", "-mabi=lp64f", "-O2"]
    caller = compile_c(
        f'#include "product.h"\n{body}\n', {"product.h": Path("product.h").read_text()}, *machine
    )
    objects = {"main.o": caller, "product.o": Path("product.o").read_bytes()}
    return toolchain.run("ld.lld", ["-r", *objects], objects, "a test")


def test_an_object_and_its_header_can_be_called_from_c(capsys):
    """The second call saves the registers that the first has restored, which the erratum makes delicate."""
    body = """int dispatch(const tw_et_soc1_arguments *given) {
      const int refusal_is_negative = product(given, 0, 0) < 0;
      return product(given, 0, 2) | product(given, 1, 2) | !refusal_is_negative;
    }"""
    matrices = operands(tile("4x32"), (7, 5, 3), accumulates=True)
    elf = program.bare_metal(tile("4x32"), called_from_c(capsys, "--tile 4x32", body), 1)
    np.testing.assert_array_equal(multiply(tile("4x32"), matrices, elf=elf)[0], reference(matrices))


def test_a_tensor_tile_can_be_called_on_odd_harts_too(capsys):
    """Each recipe is chosen by `version`, and is given every hart of the first shire."""
    body = """int dispatch_on_shires(const tw_et_soc1_arguments *chosen) {
      int64_t hart;
      __asm__("csrr %0, 0xcd0" : "=r"(hart));
      tw_et_soc1_arguments given = product_arguments(chosen->m, chosen->n, chosen->k);
      given.lhs = chosen->lhs, given.rhs = chosen->rhs, given.acc = chosen->acc, given.out = chosen->out;
      const int64_t even_first = hart / 2 + hart % 2 * 1024;
      if (chosen->version == 0) return product_on_shires(&given, 1);
      if (chosen->version == 1) return product(&given, even_first, 32);
      if (chosen->version == 2) return product(&given, even_first, 2048);
      if (chosen->version == 3) return product_on_shires(&given, 1ull << 32 | 1);
      return product(&given, hart, 64);
    }"""
    elf = program.for_runtime(TARGET, called_from_c(capsys, "", body))

    def run(recipe, m):
        matrices = operands(tile(None), (m, 1, 1), accumulates=True)
        launch = Launch(tile(None), (m, 1, 1), accumulates=True, workers=1)
        launch.arguments[0] = recipe
        return launch.simulate_runtime(elf, launch.images(matrices), 1)[0], reference(matrices)

    np.testing.assert_array_equal(*run(0, 40))
    np.testing.assert_array_equal(*run(1, 40))
    # There is a share for the first odd hart. The other shires are not started, and their rows stay undone.
    result, expected = run(2, 16 * 1025)
    np.testing.assert_array_equal(result[:512], expected[:512])
    np.testing.assert_array_equal(result[-16:], expected[-16:])
    for recipe, hart in [(3, 0), (4, 1)]:
        with pytest.raises(Breach, match=f"^failure: hart {hart} .* status -1"):
            run(recipe, 40)
