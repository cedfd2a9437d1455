"""The C header of a compiled product: its arguments, and the functions that lay its operands out."""

from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.library import library_for

from .layout import PaddedMatrix, PaddedProduct
from .tiles import ChipTile

_ARGUMENTS = "const tw_et_soc1_arguments *given"


@dataclass(frozen=True)
class _Expression:
    """Stands in for an integer, and records in C what is done with it."""

    text: str
    is_sum: bool = False  # and so needs brackets as a factor

    def __str__(self) -> str:
        return self.text

    def _as_factor(self) -> str:
        return f"({self.text})" if self.is_sum else self.text

    def __add__(self, other: "_Expression | int") -> "_Expression":
        return self if other == 0 else _Expression(f"{self} + {other}", is_sum=True)

    def __mul__(self, other: "_Expression | int") -> "_Expression":
        factor = f"({other})" if isinstance(other, _Expression) else other
        return self if other == 1 else _Expression(f"{self._as_factor()} * {factor}")

    def __floordiv__(self, other: int) -> "_Expression":
        return self if other == 1 else _Expression(f"{self._as_factor()} / {other}")

    def __mod__(self, other: int) -> "_Expression | int":
        return 0 if other == 1 else _Expression(f"{self._as_factor()} % {other}")

    def __lt__(self, other: int) -> "_Expression":
        return _Expression(f"({self} < {other})")


def header(tile: ChipTile, name: str, accumulates: bool, *, declares: bool) -> str:
    """For C and C++, with no libc. It `declares` an object's functions; a program has none to call."""
    shared = (library_for(tile.target).folder / "arguments.h").read_text("utf-8")
    declarations = f"tw_et_soc1_product {name};\ntw_et_soc1_product_on_shires {name}_on_shires;\n\n"
    functions = "\n\n".join(_functions(tile, name, accumulates))
    return f"""{shared}
// {tile.types}, {tile.label}.
#ifndef TW_ET_SOC1_HAS_{name}
#define TW_ET_SOC1_HAS_{name}
#ifdef __cplusplus
extern "C" {{
#endif

{declarations if declares else ""}{functions}

#ifdef __cplusplus
}}
#endif
#endif
"""


def _functions(tile: ChipTile, name: str, accumulates: bool) -> Iterator[str]:
    m, n, k = map(_Expression, "mnk")
    members = PaddedProduct(tile, m, n, k, accumulates).arguments()
    settings = "".join(f"  given.{member} = {value};\n" for member, value in members.items())
    yield f"""// The arguments of an m x n x k product. The caller sets the addresses.
static inline tw_et_soc1_arguments {name}_arguments(int64_t m, int64_t n, int64_t k) {{
  tw_et_soc1_arguments given;
{settings}  return given;
}}"""
    m, n, k = (_Expression(f"given->{size}") for size in "mnk")
    for operand, matrix in PaddedProduct(tile, m, n, k, accumulates).matrices.items():
        like = "out" if operand == "acc" else operand
        stride = _Expression(f"given->{like}_stride")
        yield from _matrix_functions(name, operand, matrix, stride, tile.element(like).c)


def _matrix_functions(
    name: str, operand: str, matrix: PaddedMatrix, stride: _Expression, element: str
) -> Iterator[str]:
    yield f"""// The size of {operand} with its padding.
static inline int64_t {name}_{operand}_bytes({_ARGUMENTS}) {{
  return {matrix.size_with(stride)};
}}"""
    loops = f"""for (int64_t row = 0; row < {matrix.shape[0]}; ++row)
    for (int64_t column = 0; column < {matrix.shape[1]}; ++column)"""
    plain = "matrix[row * row_stride + column]"
    padded = f"elements[{matrix.index(_Expression('row'), _Expression('column'), stride)}]"
    if operand == "out":
        yield f"""// Copies the result into a row-major matrix, whose rows are row_stride elements apart.
static inline void {name}_unpack_out(
    {_ARGUMENTS}, {element} *matrix, int64_t row_stride, const void *padded) {{
  const {element} *elements = (const {element} *)padded;
  {loops}
      {plain} = {padded};
}}"""
    else:
        yield f"""// Fills `padded` from a row-major matrix, whose rows are row_stride elements apart.
static inline void {name}_pack_{operand}(
    {_ARGUMENTS}, void *padded, const {element} *matrix, int64_t row_stride) {{
  {element} *elements = ({element} *)padded;
  const int64_t count = {name}_{operand}_bytes(given) / {matrix.dtype.itemsize};
  for (int64_t each = 0; each < count; ++each) elements[each] = 0;
  {loops}
      {padded} = {plain};
}}"""
