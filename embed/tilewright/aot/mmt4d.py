"""The IR of a product of packed operands."""

import math
from collections.abc import Mapping

from tilewright.compiler import folding, ir
from tilewright.library import Tile
from tilewright.machine.cores import core_of
from tilewright.ops import forcing
from tilewright.ops.dense.emitter import DONE, refuse_without_permission
from tilewright.ops.dense.planning import DensePlanner, why_generic
from tilewright.ops.planner import Kernel

from .source import Source

_TILE_AXES = ("M0", "N0", "K0")
# As the kernel contract has it.
_TILE_LIMIT = 1 << 15


class Mmt4dSource(Source):
    def write(self) -> None:
        interface = self.interface
        self._check_tile()
        self.export("_scratch_size").do(f"ret {interface.word} 0")

        body = self.export("_dispatch")
        conditions = [body.compare("slt", interface.size(axis), _TILE_LIMIT) for axis in _TILE_AXES]
        conditions.append(
            body.compare("eq", body.arithmetic("urem", interface.size("K0"), self._per_byte), 0)
        )
        self.check_sizes(body, "_dispatch", conditions)
        fill = interface.function.fill
        start = "%acc" if fill is None else self.fill(body) if fill else 0
        cpu_data = "%cpu_data" if interface.target.portable else self.module.cpu_data()
        if interface.options.tile is not None:
            kernel = self._forced(interface.options.tile)
            refuse_without_permission(body, [kernel])
            cpu_data = self.module.array("i64", [self._only_features_of(kernel.tile), *[0] * 7])
        operands = "%lhs", "%rhs", start, "%result", int(fill is None), *map(interface.size, interface.axes)
        body.call("tw_mmt4d_workgroup", *operands, interface.product.code, cpu_data, "%id", "%count")
        body.do(f"ret i32 {DONE}")

    def _only_features_of(self, tile: Tile) -> int:
        """As a word of cpu_data. The library selects by that word and the shape, so this forces the tile."""
        return self.interface.target._changed(features=frozenset(tile.features)).cpu_data

    def _selected(self, cpu: int) -> str:
        """The name of the library's choice for the static shape on such a CPU. Empty for the generic tile."""
        interface, body = self.interface, folding.query(ir.Module(self.module.target))
        # As tw_mmt4d_workgroup asks.
        flags = interface.library.constants["TW_SKIP_INTERMEDIATE_ROUNDINGS"]
        shape = map(interface.size, _TILE_AXES)
        tile = body.call(f"tw_select_tile_{interface.product.name}", *shape, flags, cpu)
        return folding.function_name(body, tile)

    def _forced(self, tile: str) -> Kernel:
        interface, product = self.interface, self.interface.product
        m0, n0, k0 = shape = tuple(interface.static.get(axis) for axis in _TILE_AXES)

        def objection(kernel: Kernel) -> str:
            own = kernel.tile
            if None in shape:
                return "cannot be forced, since the shape of the operands' tiles is dynamic"
            if own.shape and own.shape != (m0, own.shape[1] if own.any_width and n0 else n0, k0):
                return f"cannot take operands in tiles of {m0}x{n0}x{k0}"
            if own.rounds:
                return f"rounds its sums to {product.out.name}, which compiled functions never do"
            selected = self._selected(self._only_features_of(own)) or own.name
            return "" if selected == own.name else f"gives way to {selected} on every CPU"

        tiles = interface.library.tiles_of(product.name, "mmt4d")
        kernels = [Kernel(each, product.lhs, product.rhs) for each in tiles]
        return forcing.kernel_named(tile, kernels, product, interface.target, objection)

    def split(self, sizes: Mapping[str, int], most_threads: int) -> tuple[int, int]:
        target, product, module = self.interface.target, self.interface.product, ir.Module(self.module.target)
        tiles = {"m": sizes["M"] * sizes["N"], "k": math.prod(sizes[axis] for axis in ("K", *_TILE_AXES))}
        request = module.constant("tw_request", tiles | {"threads": most_threads, "is_interruptible": 1})
        facts = DensePlanner(target, core_of(target), product, product.sum, ()).facts(module)
        plan = folding.evaluate(module, "tw_plan_mmt4d", "tw_plan", [request, facts])
        return plan["threads"], plan["items"]

    @property
    def _per_byte(self) -> int:
        return max(8 // self.interface.product.rhs.bits, 1)

    def _check_tile(self) -> None:
        interface, product = self.interface, self.interface.product
        wanted = [interface.static.get(axis) for axis in _TILE_AXES]
        if any(size >= _TILE_LIMIT for size in wanted if size):
            interface.refuse(f"each size of a tile must be below {_TILE_LIMIT}")
        if (wanted[2] or 0) % self._per_byte:
            interface.refuse(
                f"K0 is {wanted[2]}; with {product.rhs.name} it must be a multiple of {self._per_byte}"
            )

        tiles = [tile for tile in interface.library.tiles_of(product.name, "mmt4d") if tile.shape]
        # tw_mmt4d_workgroup skips intermediate roundings.
        usable = [tile for tile in tiles if tile.runs_on(interface.target) and not tile.rounds]
        shapes = ", ".join(dict.fromkeys(map(_shape_text, usable)))
        if not usable:
            when, why = "", why_generic(product, interface.target)
        elif None not in wanted and self._selected(interface.target.cpu_data):
            return
        else:
            when = " for other shapes than these" if None in wanted else ""
            why = f"The {product.name} tiles for {interface.target.cpu} are {shapes}."
        self.note_generic(when, why)


def _shape_text(tile: Tile) -> str:
    m0, n0, k0 = tile.shape or _TILE_AXES
    return f"{m0}x{'N' if tile.any_width else n0}x{k0}"
