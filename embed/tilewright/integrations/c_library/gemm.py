"""The dense part of the library: its compiled functions, and the tables that src/gemm_code.c reads."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tilewright.compiler import ir
from tilewright.library import GENERIC, Element, Product, library_for
from tilewright.ops.dense.planning import DensePlanner, kernel_addresses, kernels_for, packer
from tilewright.ops.dense.products import matmul_product
from tilewright.ops.operation import lacks_precision, safe_depth
from tilewright.ops.planner import Kernel
from tilewright.support.errors import InputError

from .compiling import Unit
from .gemm_plans import Reach
from .initialisers import array, initialiser, macros
from .machines import Machines
from .selection import Fusion, Selection

# The output, the steps and the bits.
Variant = tuple[Element, frozenset[str], int]


class Gemm:
    """An operation has `units`, the `tables` that name them, and the `sources` that its C calls."""

    sources = ("dense/plan.c",)

    def __init__(self, machines: Machines, selection: Selection) -> None:
        self._machines, self._library = machines, library_for(machines.target)
        self._selection, products = selection, selection.products
        self._units: dict[str, Unit] = {}
        self._declarations: list[str] = []
        self._facts: dict[str, int] = {}
        self._kernel_count = 0
        # Those that differ only in their output share all their code.
        summing = {
            each: matmul_product(each.lhs.name, each.rhs.name, each.sum.name, machines.target)
            for each in products
        }
        families = list(dict.fromkeys(summing.values()))
        for fusion in selection.fusions:
            if not any(self._may_fuse(each, fusion) for each in products):
                out = fusion.out or products[0].out
                raise InputError(f"--fuse: none of these products can store {out.name} after those steps")
        rows = [
            self._family(each, [other for other in products if summing[other] == each]) for each in families
        ]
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

    def _value(self, product: Product, steps: Iterable[str]) -> Element:
        """What these steps leave of the sums."""
        is_real = any(self._library.steps[name]["real"] for name in steps)
        return self._library.elements[product.sum.real] if is_real and product.sum.real else product.sum

    def _may_fuse(self, product: Product, fusion: Fusion) -> bool:
        return (fusion.out or product.out) in self._stored_as(self._value(product, fusion.steps))

    def _stored_as(self, value: Element) -> list[Element]:
        outs = (self._library.elements[name] for name in (value.name, *value.to))
        return [out for out in outs if not lacks_precision(value, out)]

    def _family(self, product: Product, members: Sequence[Product]) -> dict[str, object]:
        machines, reach = self._machines, Reach(self._machines, product)
        epilogues = {(product.sum, frozenset[str]())} | {
            (fusion.out or member.out, fusion.steps)
            for member in members
            for fusion in (Fusion(), *self._selection.fusions)
            if self._may_fuse(member, fusion)
        }
        variants = defaultdict(list)
        for out, steps in epilogues:
            for kernel, bits in reach.variants(out, self._selection.coverage):
                variants[kernel].append((out, steps, bits))
        # A CPU with no tile of its own has the generic ones.
        kernels = kernels_for(product, machines.greatest)
        kernels += tuple(each for each in kernels_for(product, machines.target) if each not in kernels)
        planner = replace(DensePlanner.of(product, machines.greatest), kernels=kernels)
        rows = [self._kernel(planner, each, variants[each], each in reach.fallbacks) for each in kernels]
        self._kernel_count += len(rows)
        scaled = self._value(product, self._library.steps)
        return {
            "numbers": planner._numbers,
            "kernels": self._array("kernel_entry", rows),
            "sum_code": product.sum.code,
            "may_transpose": product.lhs == product.rhs,
            "outputs": self._array("output_entry", [*self._outputs(product, product.sum)]),
            "scaled_outputs": self._array("output_entry", [*self._outputs(product, scaled)]),
        }

    def _outputs(self, product: Product, value: Element) -> Iterator[object]:
        for out in self._stored_as(value):
            # Integer sums that go straight to a float must not have wrapped.
            may_wrap = value.kind != "float" and out.kind == "float"
            yield out.code, out.size, safe_depth(product) if may_wrap else "INTPTR_MAX"

    def _kernel(
        self, planner: DensePlanner, kernel: Kernel, variants: Sequence[Variant], is_fallback: bool
    ) -> dict[str, object]:
        target = self._machines.with_features(kernel.tile.features)
        alone = replace(planner.only(kernel), target=target)
        name = f"tw_gemm_{planner.product.name}_by_{kernel.tile.name.removeprefix('tw_')}"
        entries = []
        for out, steps, bits in sorted(variants, key=lambda each: (each[0].code, sorted(each[1]), each[2])):
            fused = replace(alone, out=out)
            entries.append((symbol := f"{name}_{bits:x}_{fused.flags(steps):x}", bits, fused.flags(steps)))
            fused.workgroup(module := ir.Module(target), symbol, bits, steps)
            self._define(module, **{symbol: "tw_workgroup"})
        facts = (initialiser(replace(alone, core=core)._kernel_row(kernel)) for core in self._machines.cores)
        places = [self._facts.setdefault(each, len(self._facts)) for each in facts]
        return {
            "name": f'"{kernel.tile.name}"',
            "identity": f"0x{hashlib.sha256(name.encode()).hexdigest()[:16]}",
            "needs": self._machines.cpu_bits(kernel.tile.features),
            "is_generic": kernel.tile.isa == GENERIC,
            "facts": self._array("uint16_t", places, terminated=False),
            "variants": self._array("variant_entry", entries),
        } | (self._general(alone, name) if is_fallback else {})

    def _general(self, planner: DensePlanner, name: str) -> dict[str, object]:
        """The functions with which the planner's one kernel can run any plan."""
        (kernel,), product, module = planner.kernels, planner.product, ir.Module(planner.target)
        m0, n0, k0 = (1, 1, 1) if kernel.along_k else kernel.shape
        code = kernel_addresses(module, kernel)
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
        """The epilogue. It tests its flags for each vector, so it takes two of the kernel's if it can."""
        tile, total = planner.kernels[0].tile, planner.product.sum
        if planner.kernels[0].along_k:
            return "NULL"
        name = f"tw_gemm_finish_{total.name}_{tile.isa}"
        if name not in self._units:
            symbols = {f"tw_epilogue_{total.name}x{lanes}": lanes for lanes in range(1, 2 * tile.atom[1] + 1)}
            *_, symbol = filter(self._library.piece_of.__contains__, symbols)
            module = ir.Module(planner.target)
            module.specialise(name, "tw_finish_sums", module.address(symbol), symbols[symbol], total.size)
            self._define(module, **{name: "finish_function"})
        return name
