"""linalg's named operations, as the axes of their operands. A `+` joins an output to a tap of its window."""

import functools
import re
from typing import NamedTuple

# The axes of lhs, rhs and the result. B is the batch.
PRODUCTS = {
    "linalg.matmul": ("M K", "K N", "M N"),
    "linalg.matmul_transpose_a": ("K M", "K N", "M N"),
    "linalg.matmul_transpose_b": ("M K", "N K", "M N"),
    "linalg.batch_matmul": ("B M K", "B K N", "B M N"),
    "linalg.batch_matmul_transpose_a": ("B K M", "B K N", "B M N"),
    "linalg.batch_matmul_transpose_b": ("B M K", "B N K", "B M N"),
    "linalg.matvec": ("M K", "K", "M"),
    "linalg.vecmat": ("K", "K N", "N"),
    "linalg.mmt4d": ("M K M0 K0", "N K N0 K0", "M N M0 N0"),
}
_OTHER_PRODUCTS = {
    "linalg.dot": ("K", "K", ""),
    "linalg.batch_matvec": ("B M K", "B K", "B M"),
    "linalg.batch_vecmat": ("B K", "B K N", "B N"),
    "linalg.batch_reduce_matmul": ("B M K", "B K N", "M N"),
    "linalg.quantized_matmul": ("M K", "K N", "", "", "M N"),
    "linalg.quantized_batch_matmul": ("B M K", "B K N", "", "", "B M N"),
}
# The order of the loops, for the products that may have indexing maps.
LOOPS = {
    "linalg.matmul": ("M", "N", "K"),
    "linalg.batch_matmul": ("B", "M", "N", "K"),
    "linalg.batch_reduce_matmul": ("B", "M", "N", "K"),
}
# The operations that have a `cast` attribute. On any other, MLIR ignores it and extends the sign.
CASTING = (*LOOPS, "linalg.matmul_transpose_a", "linalg.matmul_transpose_b", "linalg.contract", "linalg.copy")

# What each does to floats, and to integers.
ELEMENTWISE = {
    "add": ("arith.addf", "arith.addi"),
    "sub": ("arith.subf", "arith.subi"),
    "mul": ("arith.mulf", "arith.muli"),
    "div": ("arith.divf", "arith.divsi"),
    "div_unsigned": ("arith.divui",),
    **dict.fromkeys(("max", "max_signed"), ("arith.maximumf", "arith.maxsi")),
    **dict.fromkeys(("min", "min_signed"), ("arith.minimumf", "arith.minsi")),
    "max_unsigned": ("arith.maximumf", "arith.maxui"),
    "min_unsigned": ("arith.minimumf", "arith.minui"),
    "abs": ("math.absf", "math.absi"),
    "negf": ("arith.negf",),
    "select": ("arith.select",),
    "square": ("arith.mulf", "arith.muli"),
    "reciprocal": ("arith.divf",),
    **{
        each: (f"math.{each}",)
        for each in ["exp", "log", "ceil", "floor", "round", "sqrt", "rsqrt", "tanh", "erf", "powf"]
    },
}
_OTHERS = {"generic", "contract", "map", "reduce", "fill", "copy", "transpose", "broadcast"}
_OTHERS |= {"elementwise", "elemwise_unary", "elemwise_binary"}

_IMAGE = "(?P<image>n(?:g?c|)(?:w|hw|dhw)(?:g?c|))"
_CONVOLUTION = re.compile(
    rf"(?P<depthwise>depthwise_)?conv_[123]d_{_IMAGE}_(?P<filter>[fgcdhwm]{{2,5}})(?P<q>_q)?"
)
_POOLING = re.compile(rf"pooling_{_IMAGE}_(?P<joins>sum|(?:max|min)(?:_unsigned)?)")


class Named(NamedTuple):
    """Of each operand, the axes. Those of the last are the parallel loops."""

    axes: tuple[tuple[str, ...], ...]
    # For a pooling, the elementwise operation that joins a window.
    joins: str | None = None


@functools.cache
def axes_of(name: str) -> Named | None:
    if listed := (PRODUCTS | _OTHER_PRODUCTS).get(name):
        return Named(tuple(tuple(each.split()) for each in listed))
    short = name.removeprefix("linalg.")
    if plain := re.fullmatch("conv_([123])d", short):
        spatial = "dhw"[-int(plain[1]) :]
        return _windowed(spatial, spatial, spatial)
    found = _CONVOLUTION.fullmatch(short) or _POOLING.fullmatch(short)
    if not found or found["image"].count("c") != 1:
        return None
    image = found["image"]
    taps = "".join(each for each in image if each in "dhw")
    if found.re is _POOLING:
        return _windowed(image, taps, image)._replace(joins=found["joins"].replace("sum", "add"))
    out = image + "m" * ("m" in found["filter"]) if found["depthwise"] else image.replace("c", "f")
    if sorted(found["filter"]) != sorted({*image, *out} - {"n"}):
        return None
    return _windowed(image, found["filter"], out, zero_points=2 if found["q"] else 0)


def _windowed(image: str, filter: str, out: str, zero_points: int = 0) -> Named:
    def axes(letters: str, spatial: str) -> tuple[str, ...]:
        return tuple((spatial if each in "dhw" else "{}").format(each.upper()) for each in letters)

    return Named((axes(image, "O{0}+F{0}"), axes(filter, "F{}"), *[()] * zero_points, axes(out, "O{}")))


def is_known(name: str) -> bool:
    dialect, _, short = name.partition(".")
    return dialect == "linalg" and (short in _OTHERS or short in ELEMENTWISE or axes_of(name) is not None)
