"""The quantised part of the library: its compiled functions, and the tables that src/quantized.c reads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.compiler import ir
from tilewright.library import library_for
from tilewright.ops.planner import Kernel
from tilewright.ops.quantized.formats import Format
from tilewright.ops.quantized.planning import QuantizedPlanner

from .compiling import Unit
from .epilogues import second_pass
from .initialisers import array, initialiser
from .machines import Machines
from .selection import Selection

# They read their format from a table, so one copy serves all.
_CODECS = ("quantized_size", "import_rhs", "export_rhs", "import_codes")


class Quantized:
    """The quantised functions, as building.py's `Operation`.

    A format has only a few variants for each instruction set, so all of them are compiled.
    """

    sources = ("quantized/plan.c",)

    def __init__(self, machines: Machines, selection: Selection) -> None:
        self._machines, self._library = machines, library_for(machines.target)
        self._declarations: list[str] = []
        self._arrays: dict[str, str] = {}
        self.units: list[Unit] = []
        codec = {name: self._codec(name) for name in _CODECS if selection.formats}
        self._declarations.append(f"static const codec_functions codec = {initialiser(codec)};\n")
        rows = [
            self._tile_set(planner, format.flag | self._library.elements[activations].code)
            for format in selection.formats
            for activations in selection.activations
            for planner in self._planners(format, activations)
        ]
        self.tables = {
            "quantized_tables.h": "".join([*self._declarations, array("const tile_set tile_sets", rows)])
        }

    def _codec(self, name: str) -> str:
        module = ir.Module(self._machines.target)
        module.specialise(f"tw_code_{name}", f"tw_{name}")
        self.units.append(Unit(str(module), module.target, quick=False))
        self._declarations.append(f"__typeof__(tw_{name}) tw_code_{name};\n")
        return f"tw_code_{name}"

    def _planners(self, format: Format, activations: str) -> Iterator[QuantizedPlanner]:
        """Those of a compiled function, but for any that need features which the library cannot detect."""
        machines = self._machines
        for planner in QuantizedPlanner.of(format, activations, machines.target).levels():
            if (tile := planner.kernels[0].tile).runs_on(machines.greatest):
                yield replace(planner, target=machines.with_features(tile.features))

    def _array(self, kind: str, rows: Sequence[object]) -> str:
        """Most cores and formats have the same facts as others."""
        text = initialiser(rows)
        if text not in self._arrays:
            self._arrays[text] = name = f"list{len(self._arrays)}"
            self._declarations.append(array(f"{kind} const {name}", rows, terminated=False))
        return self._arrays[text]

    def _tile_set(self, planner: QuantizedPlanner, flags: int) -> dict[str, object]:
        on_cores = (replace(planner, core=core) for core in self._machines.cores)
        facts = [self._array("tw_kernel_facts", [*map(each._kernel_row, each.kernels)]) for each in on_cores]
        return {
            "flags": flags,
            "needs": self._machines.cpu_bits(planner.kernels[0].tile.features),
            "file_block": planner.format.block,
            "file_bytes": planner.format.file_bytes,
            "numbers": planner._numbers,
            "facts": self._array("const tw_kernel_facts *", facts),
            "variants": self._array("variant", [self._variant(planner, each) for each in planner.kernels]),
            "finish": self._finish(planner),
        }

    def _finish(self, planner: QuantizedPlanner) -> str:
        tile = planner.kernels[0].tile
        declaration = f"finish_function {(name := f'tw_code_finish_quantized_{tile.isa}')};\n"
        if declaration not in self._declarations:
            self.units.append(second_pass(name, tile, planner.product.sum, planner.target))
            self._declarations.append(declaration)
        return name

    def _variant(self, planner: QuantizedPlanner, kernel: Kernel) -> tuple[str, str]:
        """Unlike the planner's own workgroups, it is told the core and the block when it runs."""
        module, symbol = ir.Module(planner.target), kernel.tile.in_format(planner.format.name)
        name = f"tw_code_{symbol.removeprefix('tw_')}"
        kinds = ("ptr", module.word, module.word, "ptr", "ptr", module.word)
        given = [f"%a{number}" for number in range(len(kinds))]
        body = module.function(f"void @{name}", map(ir.typed, kinds, given))
        *first, block = given
        body.call("tw_quantized_workgroup", *first, module.address(symbol), block, planner.flags(module, ()))
        body.do("ret void")
        self.units.append(Unit(str(module), module.target, planner.compiles_quickly))
        self._declarations.append(f"quantized_workgroup {name};\n")
        return f'"{symbol}"', name
