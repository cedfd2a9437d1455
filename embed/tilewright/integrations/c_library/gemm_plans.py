"""Which dense kernels and variants a library needs. The planner is asked, so nothing here lists any."""

import ctypes
import functools
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from tilewright.compiler import permission
from tilewright.library import Element, Product
from tilewright.ops import native_matmul
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.dense.products import targets_of
from tilewright.ops.operation import Layout, Sizes
from tilewright.ops.planner import Kernel
from tilewright.runtime import native
from tilewright.runtime.native import Struct
from tilewright.support import lazy

from .machines import Machines

_LARGE = 4096
# The sample of products: any of these sizes, with squares, layouts and batches as programs have them.
_SAMPLES = 2000
_SMALL_SIZES = (1, 1, 2, 3, 4, 5, 8, 12, 16, 24, 32, 48, 64)
_SIZES = (*_SMALL_SIZES, 99, 128, 256, 384, 512, 768, 1000, 1024, 2048, 4096, 16384)
_LHS = (*[Layout.ROWS] * 5, Layout.COLUMNS)
_RHS = (Layout.ROWS, Layout.ROWS, Layout.COLUMNS, Layout.PANELS)
_BATCHES = (1, 1, 1, 1000)
_IS_SQUARE = (True, False, False)


@functools.cache
def _sample() -> list[tuple[Sizes, Layout, Layout]]:
    choose = random.Random(0).choice
    sample = []
    for _ in range(_SAMPLES):
        batch = choose(_BATCHES)
        m, n, k = (choose(_SIZES if batch == 1 else _SMALL_SIZES) for _ in range(3))
        n, k = (m, m) if choose(_IS_SQUARE) else (n, k)
        sample.append((Sizes(m, n, k, batch), choose(_LHS), choose(_RHS).of_dense_rhs(n)))
    return sample


def _fallbacks(planner: DensePlanner) -> Iterator[Kernel]:
    """Those of large products, of large weights and of one column."""
    yield native_matmul.plan(planner, Sizes(_LARGE, _LARGE, _LARGE)).choice.kernel
    yield native_matmul.plan(planner, Sizes(_LARGE, 1, _LARGE), rhs=Layout.COLUMNS).choice.kernel
    yield planner.kernel_for_weights(_LARGE, native_matmul.plan)


class Reach:
    """What the plans of one product reach on the CPUs that a library serves."""

    def __init__(self, machines: Machines, product: Product) -> None:
        # Linux may refuse a matrix unit that the target has.
        refused = machines.target._without(permission.features_on_request(machines.target))
        levels = [
            DensePlanner.of(product, target)
            for target in dict.fromkeys([*targets_of(product, machines.target), refused])
            if machines.greatest.features >= target.features
        ]
        known = [DensePlanner.of(product, target, core=core) for target, core in machines.known()]
        self._planners = known or levels
        # The kernels that need a general workgroup.
        self.fallbacks = {kernel for planner in (*levels, *known) for kernel in _fallbacks(planner)}

    def variants(self, out: Element, coverage: float) -> set[tuple[Kernel, int]]:
        """Kernels and bits: on each core the commonest, until they serve that share of the sample."""
        found = set()
        for planner in self._planners if coverage else ():
            served = 0
            for variant, count in self._count(replace(planner, out=out)).most_common():
                if served < coverage * _SAMPLES:
                    found.add(variant)
                served += count
        return found

    @lazy.attribute
    def _requests(self) -> list[Struct]:
        request = functools.partial(self._planners[0].request, threads=1, is_interruptible=False)
        return [Struct.of("tw_request", request(*each)) for each in _sample()]

    def _for_weights(self, planner: DensePlanner, n: int) -> DensePlanner:
        """As in src/gemm_code.c: they are packed for a fallback, which may not be the best kernel."""
        fallbacks = planner.only(*filter(self.fallbacks.__contains__, planner.kernels))
        owner, best = (each.kernel_for_weights(n, native_matmul.plan) for each in (fallbacks, planner))
        return planner if owner == best else planner.only(owner)

    def _count(self, planner: DensePlanner) -> Counter[tuple[Kernel, int]]:
        """It calls the planner as `native_matmul.plan` does, and reads only the variant."""
        for_weights = {n: self._for_weights(planner, n) for n in _SIZES}
        function = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(native.address(planner.symbol))
        members = list(planner.library.structs["tw_plan"])
        plan, place = (ctypes.c_ssize_t * len(members))(), members.index("variant")
        limit, counts = 1 << planner.library.constants["TW_KERNEL_SHIFT"], Counter[tuple[Kernel, int]]()
        for request, (sizes, _, rhs) in zip(self._requests, _sample(), strict=True):
            asked = for_weights[sizes.n] if rhs == Layout.PANELS else planner
            function(plan, request.ctypes.data, asked.native_facts)
            number, bits = divmod(plan[place], limit)
            counts[asked.kernels[number], bits] += 1
        return counts
