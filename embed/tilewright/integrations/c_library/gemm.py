"""The dense part of the library: its compiled functions, and the tables that src/gemm_code.c reads."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tilewright.compiler import ir
from tilewright.library import GENERIC, Element, Product, Tile, library_for
from tilewright.ops.dense.planning import DensePlanner, kernel_addresses, kernels_for, packer
from tilewright.ops.dense.products import matmul_product
from tilewright.ops.epilogue import forms
from tilewright.ops.operation import most_depth
from tilewright.ops.planner import Kernel
from tilewright.support.errors import InputError

from .compiling import Unit
from .epilogues import fused_lists, second_pass
from .gemm_plans import Fused, Reach, Variant, choose
from .initialisers import array, initialiser, macros
from .machines import Machines
from .selection import Selection, stored_as

# In place of a variant's bits, for a workgroup that tests them at run time.
_GENERAL = -1
# The commonest epilogue, a bias and ReLU, is fused into this product unasked.
_LAYER, _LAYER_STEPS = "f32f32f32", ("bias", "low")


class Gemm:
    """The dense functions, as building.py's `Operation`."""

    sources = ("dense/plan.c",)

    def __init__(self, machines: Machines, selection: Selection) -> None:
        self._machines, self._library = machines, library_for(machines.target)
        products = selection.products
        self._units: dict[str, Unit] = {}
        self._declarations: list[str] = []
        self._facts: dict[str, int] = {}
        self._workgroups: dict[Tile, dict[str, object]] = {}
        self._kernel_count, self._lists = 0, fused_lists(selection, machines.target)
        # Those that differ only in their output share all their code.
        summing = {
            each: matmul_product(each.lhs.name, each.rhs.name, each.sum.name, machines.target)
            for each in products
        }
        families = list(dict.fromkeys(summing.values()))
        for fusion in selection.fusions:
            if not any(fusion.on(each, self._library) for each in products):
                # This raises the cause, if that lies in the steps.
                fusion.steps.on(products[0].sum, self._library)
                out = fusion.out or products[0].out
                raise InputError(f"--fuse: none of these products can store {out.name} after those steps")
        reaches = {each: Reach(machines, each, selection.sample) for each in families}
        self._variants = self._choose({each: reaches[summing[each]] for each in products}, selection)
        rows = [self._family(each, reaches[each].tiles) for each in families]
        entries = (
            (each.code, each.out.code, f"families + {families.index(summing[each])}") for each in products
        )
        gemm = [
            *self._declarations,
            array("const tw_kernel_facts kernel_facts", self._facts, terminated=False),
            array("family families", rows, terminated=False),
            array("const product_entry products", entries),
            macros(KERNEL_COUNT=self._kernel_count),
        ]
        blas = macros(**{f"HAS_{each.name.upper()}": 1 for each in products})
        self.tables = {"gemm_tables.h": "".join(gemm), "blas_tables.h": blas}
        self.units = list(self._units.values())

    def _choose(self, reaches: Mapping[Product, Reach], selection: Selection) -> set[Variant]:
        usual = {(reach, Fused(out)) for each, reach in reaches.items() for out in (each.sum, each.out)}
        usual |= {
            (reach, Fused(each.out, _LAYER_STEPS)) for each, reach in reaches.items() if each.name == _LAYER
        }
        chosen = choose(usual, selection.variants, self._library)
        for fusion in selection.fusions:
            fused = {
                (reach, own) for each, reach in reaches.items() if (own := fusion.on(each, self._library))
            }
            chosen |= choose(fused, selection.variants, self._library)
        return chosen

    def _array(self, kind: str, rows: Sequence[object], *, terminated: bool = True) -> str:
        name = f"list{len(self._declarations)}"
        self._declarations.append(array(f"const {kind} {name}", rows, terminated=terminated))
        return name

    def _define(self, module: ir.Module, kind: str, name: str, symbol: str, *constants: ir.Value) -> str:
        """A function of this C type: the library's `symbol`, with `constants` for its last parameters."""
        name = f"tw_code_{name}"
        if name not in self._units:
            module.specialise(name, symbol, *constants)
            self._units[name] = Unit(str(module), module.target)
            self._declarations.append(f"{kind} {name};\n")
        return name

    def _family(self, product: Product, tiles: set[Tile]) -> dict[str, object]:
        machines = self._machines
        # A CPU with no tile of its own has the generic ones.
        every = (*kernels_for(product, machines.greatest), *kernels_for(product, machines.target))
        kernels = [each for each in dict.fromkeys(every) if each.tile in tiles]
        planner = replace(DensePlanner.of(product, machines.greatest), kernels=kernels)
        rows = [self._kernel(planner, each) for each in kernels]
        self._kernel_count += len(rows)
        scaled = forms.value_after(self._library.flagged, product.sum, self._library)
        return {
            "numbers": planner._numbers,
            "kernels": self._array("kernel_entry", rows),
            "sum_code": product.sum.code,
            "real_code": scaled.code,
            "may_transpose": product.lhs == product.rhs,
            "outputs": self._array("output_entry", [*self._outputs(product, product.sum)]),
            "scaled_outputs": self._array("output_entry", [*self._outputs(product, scaled)]),
        }

    def _outputs(self, product: Product, value: Element) -> Iterator[object]:
        for out in stored_as(value, self._library):
            most = most_depth(product, value, out)
            yield out.code, out.size, "INTPTR_MAX" if most is None else most

    def _kernel(self, planner: DensePlanner, kernel: Kernel) -> dict[str, object]:
        tile = kernel.tile
        alone = replace(planner.only(kernel), target=self._machines.with_features(tile.features))
        name = f"tw_gemm_{planner.product.name}_by_{tile.name.removeprefix('tw_')}"
        facts = (initialiser(replace(alone, core=core)._kernel_row(kernel)) for core in self._machines.cores)
        places = [self._facts.setdefault(each, len(self._facts)) for each in facts]
        if tile not in self._workgroups:
            self._workgroups[tile] = self._shared(replace(alone, product=self._library.products[tile.types]))
        return self._workgroups[tile] | {
            "name": f'"{tile.name}"',
            "identity": f"0x{hashlib.sha256(name.encode()).hexdigest()[:16]}",
            "needs": self._machines.cpu_bits(tile.features),
            "is_generic": tile.isa == GENERIC,
            "facts": self._array("uint16_t", places, terminated=False),
            **{f"pack_{side}": self._packer(alone, side) for side in ("lhs", "rhs")},
            "finish": self._finish(alone),
        }

    def _shared(self, planner: DensePlanner) -> dict[str, object]:
        """The workgroups of the planner's one kernel."""
        (kernel,) = planner.kernels

        def entry(variant: Variant) -> tuple[str, int, int]:
            """A row of the table of variants.

            The row's flags number the list of steps as `fused_lists` does, which is how calls find it. The
            code's flags number it within its own module.
            """
            module, (_, bits, out, steps) = ir.Module(planner.target), variant
            listed, own = forms.listed(steps), replace(planner, out=out)
            flags = forms.flags(steps, out, self._library) | (self._lists.index(listed) + 1 if listed else 0)
            code = module.constant("tw_kernel_code", kernel_addresses(module, kernel))
            constants = own.facts(module), code, bits, own.flags(module, steps)
            suffix = "general" if bits == _GENERAL else f"{bits:x}_{flags:x}"
            name = f"{kernel.tile.name.removeprefix('tw_')}_{suffix}"
            return (
                self._define(module, "shared_workgroup", name, "tw_shared_workgroup", *constants),
                bits,
                flags,
            )

        own = (each for each in self._variants if each.tile == kernel.tile)
        entries = [entry(each) for each in sorted(own, key=str)]
        general, _, _ = entry(Variant(kernel.tile, _GENERAL, planner.out, ()))
        return {"variants": self._array("variant_entry", entries), "general": general}

    def _packer(self, planner: DensePlanner, side: str) -> str:
        (kernel,), module = planner.kernels, ir.Module(planner.target)
        m0, n0, k0 = (1, 1, 1) if kernel.along_k else kernel.shape
        symbol, height = (
            packer(getattr(planner.product, side), getattr(kernel, side)),
            m0 if side == "lhs" else n0,
        )
        name = f"{symbol.removeprefix('tw_')}_{height}x{k0}_{self._machines.cpu_bits(kernel.tile.features):x}"
        return self._define(
            module, "tw_packer", name, "tw_general_packer", module.address(symbol), height, k0
        )

    def _finish(self, planner: DensePlanner) -> str:
        (kernel,), total = planner.kernels, planner.product.sum
        if kernel.along_k:
            return "NULL"
        if (name := f"tw_code_finish_{total.name}_{kernel.tile.isa}") not in self._units:
            self._units[name] = second_pass(name, kernel.tile, total, planner.target)
            self._declarations.append(f"finish_function {name};\n")
        return name
