"""The dense part of the library: its compiled functions, and the tables that src/gemm_code.c reads."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.compiler import ir
from tilewright.library import GENERIC, Element, Product, library_for
from tilewright.ops.dense.planning import DensePlanner, kernels_for, packer
from tilewright.ops.operation import lacks_precision, safe_depth
from tilewright.ops.planner import Kernel

from .compiling import Unit
from .gemm_plans import Reach
from .initialisers import array, initialiser, macros
from .machines import Machines


class Gemm:
    """An operation has `units`, the `tables` that name them, and the `sources` that its C calls."""

    sources = ("dense/plan.c",)

    def __init__(self, machines: Machines, products: Sequence[Product], coverage: float) -> None:
        self._machines, self._library = machines, library_for(machines.target)
        self._reach = Reach(machines, coverage)
        self._units: dict[str, Unit] = {}
        self._declarations: list[str] = []
        self._facts: dict[str, int] = {}
        self._kernel_count = 0
        # Those that differ only in their output share all their code.
        summing = {each: (each.lhs, each.rhs, each.sum) for each in products}
        families = list(dict.fromkeys(summing.values()))
        rows = [self._family(Product(f"{a.name}{b.name}{c.name}", 0, a, b, c, c)) for a, b, c in families]
        entries = (
            (each.code, each.out.code, f"families + {families.index(summing[each])}") for each in products
        )
        gemm = [
            *self._declarations,
            array("const tw_kernel_facts kernel_facts", self._facts, terminated=False),
            array("family families", rows, terminated=False),
            array("const product_entry products", entries),
            macros(KERNEL_COUNT=self._kernel_count),
            self._steps(),
        ]
        blas = macros(**{f"HAS_{each.name.upper()}": 1 for each in products})
        self.tables = {"gemm_tables.h": "".join(gemm), "blas_tables.h": blas}
        self.units = list(self._units.values())

    def _steps(self) -> str:
        steps = self._library.steps
        flags = (steps[name]["flag"] for name in self._library.structs["tw_epilogue"])
        return array("const uint32_t step_flags", flags, terminated=False) + macros(
            ALL_STEPS=sum(step["flag"] for step in steps.values()),
            REAL_STEPS=sum(step["flag"] for step in steps.values() if step["real"]),
            COLUMN_STEPS=sum(step["flag"] for step in steps.values() if step["per"] == "column"),
        )

    def _array(self, kind: str, rows: Sequence[object], *, terminated: bool = True) -> str:
        name = f"list{len(self._declarations)}"
        self._declarations.append(array(f"const {kind} {name}", rows, terminated=terminated))
        return name

    def _define(self, module: ir.Module, **kinds: str) -> None:
        """The module defines these functions, of these C types."""
        self._units[min(kinds)] = Unit(str(module), module.target)
        self._declarations += (f"{kind} {name};\n" for name, kind in kinds.items())

    def _family(self, product: Product) -> dict[str, object]:
        machines = self._machines
        fallbacks, variants = self._reach.kernels(product)
        # A CPU with no tile of its own has the generic ones.
        kernels = kernels_for(product, machines.greatest)
        kernels += tuple(each for each in kernels_for(product, machines.target) if each not in kernels)
        planner = replace(DensePlanner.of(product, machines.greatest), kernels=kernels)
        rows = [
            self._kernel(planner, each, sorted(variants.get(each, ())), each in fallbacks) for each in kernels
        ]
        self._kernel_count += len(rows)
        scaled = self._library.elements[product.sum.real or product.sum.name]
        return {
            "numbers": planner._numbers,
            "kernels": self._array("kernel_entry", rows),
            "sum_code": product.sum.code,
            "may_transpose": product.lhs == product.rhs,
            "outputs": self._array("output_entry", [*self._outputs(product, product.sum)]),
            "scaled_outputs": self._array("output_entry", [*self._outputs(product, scaled)]),
        }

    def _outputs(self, product: Product, value: Element) -> Iterator[object]:
        """What a `value` can be stored as. Integer sums that become floats must not have wrapped."""
        for out in map(self._library.elements.__getitem__, (value.name, *value.to)):
            if not lacks_precision(value, out):
                may_wrap = value.kind != "float" and out.kind == "float"
                yield out.code, out.size, safe_depth(product) if may_wrap else "INTPTR_MAX"

    def _kernel(
        self, planner: DensePlanner, kernel: Kernel, variants: Sequence[int], is_fallback: bool
    ) -> dict[str, object]:
        target = self._machines.with_features(kernel.tile.features)
        alone = replace(planner.only(kernel), target=target)
        name = f"tw_gemm_{planner.product.name}_by_{kernel.tile.name.removeprefix('tw_')}"
        entries = [(f"{name}_{bits:x}", bits) for bits in variants]
        for symbol, bits in entries:
            alone.workgroup(module := ir.Module(target), symbol, bits, ())
            self._define(module, **{symbol: "tw_workgroup"})
        facts = (initialiser(replace(alone, core=core)._kernel_row(kernel)) for core in self._machines.cores)
        places = [self._facts.setdefault(each, len(self._facts)) for each in facts]
        return {
            "name": f'"{kernel.tile.name}"',
            "identity": f"0x{hashlib.sha256(name.encode()).hexdigest()[:16]}",
            "needs": target._changed(features=frozenset())._with(kernel.tile.features).cpu_data,
            "is_generic": kernel.tile.isa == GENERIC,
            "facts": self._array("uint16_t", places, terminated=False),
            "variants": self._array("variant_entry", entries),
        } | (self._general(alone, name) if is_fallback else {})

    def _general(self, planner: DensePlanner, name: str) -> dict[str, object]:
        """The functions with which the planner's one kernel can run any plan."""
        (kernel,), product, module = planner.kernels, planner.product, ir.Module(planner.target)
        m0, n0, k0 = (1, 1, 1) if kernel.along_k else kernel.shape
        code = {"kernel": module.address(kernel.tile.name)}
        for side, height in (("lhs", m0), ("rhs", n0)):
            pack = module.address(packer(getattr(product, side), getattr(kernel, side)))
            code[f"pack_{side}"] = module.specialise(
                f"{name}_pack_{side}", "tw_general_packer", pack, height, k0
            )
        constants = planner.facts(module), module.constant("tw_kernel_code", code), planner.flags(())
        module.specialise(f"{name}_general", "tw_general_workgroup", *constants)
        self._define(module, **{f"{name}_general": "general_workgroup", f"{name}_pack_rhs": "tw_packer"})
        return {"general": f"{name}_general", "pack_rhs": f"{name}_pack_rhs", "finish": self._finish(planner)}

    def _finish(self, planner: DensePlanner) -> str:
        """The epilogue, with the widest vectors that are no wider than the kernel's atom."""
        tile, total = planner.kernels[0].tile, planner.product.sum
        if planner.kernels[0].along_k:
            return "NULL"
        name = f"tw_gemm_finish_{total.name}_{tile.isa}"
        if name not in self._units:
            symbols = {f"tw_epilogue_{total.name}x{lanes}": lanes for lanes in range(1, tile.atom[1] + 1)}
            *_, symbol = filter(self._library.piece_of.__contains__, symbols)
            module = ir.Module(planner.target)
            module.specialise(name, "tw_finish_sums", module.address(symbol), symbols[symbol], total.size)
            self._define(module, **{name: "finish_function"})
        return name
