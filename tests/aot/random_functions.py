"""Random MLIR functions of one product, with sizes and operands to try them on."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from compiled import stored
from products import dense_kinds, exact_type, operand
from tilewright.library import library_for
from tilewright.runtime.dtypes import dtype_of

# The axes of lhs, rhs and the result, a letter each: i, j and q are M0, N0 and K0.
FORMS = {
    "matmul": ["MK KN MN", "KM KN MN", "MK NK MN", "KM NK MN"],
    "batch_matmul": ["BMK BKN BMN", "BKM BKN BMN", "BMK BNK BMN", "BKM BNK BMN"],
    "matvec": ["MK K M"],
    "vecmat": ["K KN N"],
    "mmt4d": ["MKiq NKjq MNij"],
}
TILE_AXES = {"i": "M0", "j": "N0", "q": "K0"}
# These have the most tiles and strategies.
USUAL_TYPES = [("f32", "f32", "f32"), ("f64", "f64", "f64"), ("s8", "s8", "s32")]
# Beside the library's products: packing widens these to one of them.
MIXED_TYPES = [("f16", "f32", "f32"), ("f32", "bf16", "f32"), ("s8", "u8", "s32"), ("u8", "s16", "s32")]
BOUNDS = {
    "M": (1, 2, 4, 8, 12, 16, 32, 64, 128, 256),
    "N": (1, 8, 16, 32, 64, 128, 256, 1024),
    "K": (16, 32, 64, 128, 256, 1024),
}
# With the largest, an operand still fits the test harness.
MOST_ELEMENTS = 1 << 19


class Mix(NamedTuple):
    """An operation, and those of its axes whose size is static."""

    op: str
    static: str

    def __str__(self):
        return f"{self.op}-{self.static or 'dynamic'}"


def subsets(axes):
    return ["".join(some) for count in range(len(axes) + 1) for some in itertools.combinations(axes, count)]


MIXES = [
    *(
        Mix(op, static)
        for op, axes in {"matmul": "MNK", "batch_matmul": "BMNK"}.items()
        for static in subsets(axes)
    ),
    *(Mix(op, static) for op, axes in {"matvec": "MK", "vecmat": "NK"}.items() for static in subsets(axes)),
    *(Mix("mmt4d", static + tile) for static, tile in zip(subsets("MNK"), subsets("ijq"), strict=True)),
    *(Mix("mmt4d", static + "ijq") for static in ("", "K", "NK")),
]


def spelt(element):
    name = element.mlir or element.name
    return {"s": "i", "u": "ui"}.get(name[0], name[0]) + name[1:]


class RandomFunction:
    """`text` is the function @f. A product of it has at most `most_work` multiplies."""

    def __init__(self, mix, target, random, most_work):
        self.op, self.random, self.most_work = mix.op, random, most_work
        self.target, self.library = target, library_for(target)
        self.axes = dict(zip(("lhs", "rhs", "acc"), self._choose_form().split(), strict=True))
        types = self._choose_types()
        self.elements = {
            name: self.library.elements[each] for name, each in zip(self.axes, types, strict=True)
        }
        self.static = {}  # sizes() reads it
        self.static = {axis: size for axis, size in self.sizes().items() if axis in mix.static}
        fills = [0, -7] if self.elements["acc"].kind == "integer" else [0.0, 2.5]
        self.fill = random.choice([None, None, *fills])
        self.arguments = random.sample(["lhs", "rhs", "acc"], 3)
        self.text = self._written()

    def _choose_form(self):
        return self.random.choice(FORMS[self.op])

    def _choose_types(self):
        listed = [(each.lhs.name, each.rhs.name, each.out.name) for each in self.library.products.values()]
        return self.random.choice(listed + USUAL_TYPES * 3 + MIXED_TYPES * (self.op != "mmt4d"))

    def _extent(self, axis):
        random = self.random
        if axis == "B" or self.op == "mmt4d":
            return random.choice(
                [1, 2, 3, 5, *[random.randint(6, 80), random.randint(600, 2000)] * (axis == "K")]
            )
        # A plan is most likely to be wrong where the planner changes its mind.
        at_a_bound = random.choice(BOUNDS[axis]) + random.randint(0, 1)
        ranges = [(1, 9), (10, 70), (71, 330), *[(2, 8)] * (axis == "N"), *[(700, 9000)] * (axis == "K")]
        drawn = [random.randint(*ends) for ends in ranges]
        return random.choice([at_a_bound, at_a_bound, *drawn] if random.random() < 0.95 else [4200])

    def _tile(self):
        """Mostly one that the library has, where the static sizes allow."""
        types = "".join(element.name for element in self.elements.values())
        tiles = [tile for tile in self.library.tiles_of(types) if tile.op == "mmt4d" and tile.shape]
        shapes = [tile.shape for tile in tiles if self.target.portable or tile.runs_on(self.target)]
        return dict(zip(TILE_AXES, self.random.choice([*shapes, (3, 5, 2)]), strict=True))

    def sizes(self):
        """New sizes of all axes, which agree with the static ones."""
        axes = sorted(set("".join(self.axes.values())))
        for _ in range(50):
            sizes = {axis: self._extent(axis) for axis in axes if axis not in TILE_AXES}
            if self.random.random() < 0.08:
                sizes[self.random.choice(sorted(sizes))] = 0
            sizes |= (self._tile() if self.op == "mmt4d" else {}) | self.static
            if self._fits(sizes):
                return sizes
        return {axis: 2 if axis == "q" else 1 for axis in axes} | self.static

    def _fits(self, sizes):
        def count(axes):
            return math.prod(sizes[axis] or 1 for axis in axes)

        return count(sizes) <= self.most_work and max(map(count, self.axes.values())) <= MOST_ELEMENTS

    def operand(self, shape, element):
        values = operand(shape, dtype_of(element), self.random.getrandbits(32))
        # Terms of one sign make sums that 16 bits would round.
        return abs(values) if element.kind == "float" and self.random.random() < 0.5 else values

    def operands(self, sizes):
        return {
            name: self.operand([sizes[axis] for axis in axes], self.elements[name])
            for name, axes in self.axes.items()
        }

    @property
    def sum(self):
        out = self.elements["acc"]
        return self.library.elements["f32"] if out.bits == 16 else out

    def sums(self, operands):
        """In the type of the sums."""
        lhs, rhs, acc = (operands[name].astype(exact_type(operands["lhs"])) for name in self.axes)
        product = np.einsum("{},{}->{}".format(*self.axes.values()), lhs, rhs, optimize=True)
        return stored(product + (acc if self.fill is None else self.fill), dtype_of(self.sum))

    def kinds(self, *, prepacked=False):
        """What a differential test counts its products as."""
        types = "".join(each.name for each in self.elements.values())
        known = types if types in self.library.products else "mixed types"
        return dense_kinds(known, prepacked=prepacked, batch=self.op == "batch_matmul")

    def _types(self, signless):
        """A static size may be written in only some of the operands that have its axis."""
        shown = {}
        for axis in self.static:
            having = [name for name, axes in self.axes.items() if axis in axes]
            shown[axis] = self.random.choice([having, self.random.sample(having, 1)])
        types = {}
        for name, axes in self.axes.items():
            shape = "".join(f"{self.static[axis] if name in shown.get(axis, ()) else '?'}x" for axis in axes)
            types[name] = f"tensor<{shape}{spelt(self.elements[name]).removeprefix('u' * signless)}>"
        return types

    def _operation(self, casts_unsigned):
        axes, usual = list(self.axes.values()), FORMS[self.op][0].split()
        transposed = [side for side, given, plain in zip("ab", axes, usual, strict=False) if given != plain]
        cast = " {cast = #linalg.type_fn<cast_unsigned>}" * casts_unsigned
        if not transposed:
            return f"linalg.{self.op}{cast}"
        if len(transposed) == 1 and not cast and self.random.random() < 0.5:
            return f"linalg.{self.op}_transpose_{transposed[0]}"
        loops = ", ".join(axes[2] + "K")
        maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(each)})>" for each in axes)
        return f"linalg.{self.op} indexing_maps = [{maps}]{cast}"

    def _start(self, types):
        """The lines that define %acc from a constant."""
        out, element = types["acc"], spelt(self.elements["acc"])
        way = self.random.choice(["dense", "empty", "argument"])
        if way != "argument":
            self.arguments.remove("acc")
        if way == "dense" and "?" not in out:
            return [f"%start = arith.constant dense<{self.fill}> : {out}"]
        lines = [f"%value = arith.constant {self.fill} : {element}"]
        if way != "argument":
            extents = out.removeprefix("tensor<").split("x")
            dynamic = [axis for axis, size in zip(self.axes["acc"], extents, strict=False) if size == "?"]
            for axis in dynamic:
                side = "lhs" if axis in self.axes["lhs"] else "rhs"
                lines.append(f"%at{axis} = arith.constant {self.axes[side].index(axis)} : index")
                lines.append(f"%{axis} = tensor.dim %{side}, %at{axis} : {types[side]}")
            lines.append(f"%acc = tensor.empty({', '.join(f'%{axis}' for axis in dynamic)}) : {out}")
        return [*lines, f"%start = linalg.fill ins(%value : {element}) outs(%acc : {out}) -> {out}"]

    def _written(self):
        is_unsigned = all(self.elements[side].name.startswith("u") for side in ("lhs", "rhs"))
        casts_unsigned = is_unsigned and self.op.endswith("matmul") and self.random.random() < 0.5
        types, dialect = self._types(casts_unsigned), self.random.choice(["func", "util"])
        lhs, rhs, out = types.values()
        lines, start = ([], "%acc") if self.fill is None else (self._start(types), "%start")
        arguments = ", ".join(f"%{name}: {types[name]}" for name in self.arguments)
        operands = f"ins(%lhs, %rhs : {lhs}, {rhs}) outs({start} : {out})"
        lines += [
            f"%r = {self._operation(casts_unsigned)} {operands} -> {out}",
            f"{dialect}.return %r : {out}",
        ]
        return "\n  ".join([f"{dialect}.func public @f({arguments}) -> {out} {{", *lines]) + "\n}\n"


class NarrowFunction(RandomFunction):
    """With few columns and a deep K it gets dot kernels, which random sizes seldom do."""

    def _choose_form(self):
        return FORMS[self.op][0]

    def _choose_types(self):
        return self.random.choice(USUAL_TYPES)

    def _extent(self, axis):
        ranges = {"N": (2, 8), "K": (300, 9000)}
        return self.random.randint(*ranges[axis]) if axis in ranges else super()._extent(axis)
