"""One run of a program: what goes into memory, and how the model starts it."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from tilewright.support.errors import InputError

from .chip import ARGUMENTS_ADDRESS, MINIONS, OPERAND_SPACING, OPERANDS_ADDRESS
from .layout import PaddedProduct, round_up
from .model.report import Counts
from .tiles import ChipTile

# Only running needs the model's packages, so it is imported late.
if TYPE_CHECKING:
    from .model.machine import Machine

_MOST_MULTIPLIES = 1 << 22


class Launch:
    """A product of the `sizes` M, N and K, which `workers` harts share."""

    def __init__(self, tile: ChipTile, sizes: tuple[int, int, int], accumulates: bool, workers: int) -> None:
        self.tile, self.workers = tile, workers
        self._name = "x".join(map(str, sizes))
        self.product = PaddedProduct(tile, *sizes, accumulates)
        self.matrices = self.product.matrices
        self.addresses: dict[str, int] = {}
        address = OPERANDS_ADDRESS
        for name, matrix in self.matrices.items():
            if address + matrix.size > ARGUMENTS_ADDRESS:
                raise InputError(
                    f"the operands of {self._name} do not fit in the 2 GiB that et_soc1 has for them"
                )
            self.addresses[name] = address
            address += round_up(max(matrix.size, 1), OPERAND_SPACING)
        self.arguments = list(self.product.arguments(**self.addresses).values())
        # More than any hart of a sound program executes.
        lhs, out = self.matrices["lhs"], self.matrices["out"]
        results = math.ceil(out.size / out.dtype.itemsize / workers) + 4096
        self.most_instructions: int = results * (16 * lhs.stride // lhs.dtype.itemsize + 64)

    def memory_map(self, with_addresses: bool = True) -> str:
        return "\n".join(
            f"{name} at {self.addresses[name]:#x}: {matrix}" if with_addresses else f"{name}: {matrix}"
            for name, matrix in self.matrices.items()
        )

    def images(self, matrices: Mapping[str, np.ndarray]) -> dict[str, bytes]:
        """What the host writes to memory, by name."""
        packed = {name: self.matrices[name].pack(matrix) for name, matrix in matrices.items()}
        return packed | {"arguments": np.array(self.arguments, "<i8").tobytes()}

    def check_effort(self) -> None:
        """Refuse a product that would keep the model busy for hours."""
        if (multiplies := math.prod(self.product.padded) // math.prod(self.tile.atom)) > _MOST_MULTIPLIES:
            raise InputError(
                f"{self._name} takes {multiplies} multiply instructions with {self.tile.label}, "
                f"and the model runs at most {_MOST_MULTIPLIES}; compile it for the vendor's emulator"
            )

    def simulate(
        self, elf: bytes, images: Mapping[str, bytes], harts: list[int] | None = None
    ) -> tuple[np.ndarray, Counts]:
        """The result of a bare-metal program. `harts` are the ones to start; by default, the workers."""
        from .model.machine import Machine

        machine = Machine(elf, self._operands(images) | {ARGUMENTS_ADDRESS: images["arguments"]})
        # The even hart of each minion, and after those the odd ones.
        workers = [worker % MINIONS * 2 + worker // MINIONS for worker in range(self.workers)]
        machine.run(harts or workers, self.most_instructions)
        return self._result(machine)

    def simulate_runtime(
        self, elf: bytes, images: Mapping[str, bytes], shires: int
    ) -> tuple[np.ndarray, Counts]:
        """The result of a program for the vendor's runtime."""
        from .model import firmware

        operands = self._operands(images)
        return self._result(
            firmware.launch(elf, images["arguments"], operands, shires, limit=self.most_instructions)
        )

    def _operands(self, images: Mapping[str, bytes]) -> dict[int, bytes]:
        # A result that nobody writes must not pass for a zero.
        contents = {**images, "out": b"\xff" * self.matrices["out"].size}
        return {address: contents[name] for name, address in self.addresses.items()}

    def _result(self, machine: "Machine") -> tuple[np.ndarray, Counts]:
        out = self.matrices["out"]
        return out.unpack(machine.read(self.addresses["out"], out.size)), machine.counts
