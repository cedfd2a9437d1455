"""The operations of the arith and math dialects, and the types that they take."""

from collections.abc import Sequence

from tilewright.aot.graph import primitives
from tilewright.aot.graph.scalars import apply, cast
from tilewright.aot.graph.terms import Term, bits_of, is_float, type_of
from tilewright.support.errors import InputError

# A letter for each operand, and for a cast's result: a float, an integer, or either.
_BY_FORM = {
    "arith": {
        "f": "negf",
        "ff": "addf subf mulf divf maximumf minimumf maxnumf minnumf cmpf",
        "ii": "addi subi muli divsi divui remsi remui floordivsi ceildivsi ceildivui andi ori xori "
        "shli shrsi shrui maxsi minsi maxui minui cmpi",
        "i??": "select",
        "f>f": "extf truncf",
        "i>i": "extsi extui trunci index_cast index_castui",
        "i>f": "sitofp uitofp",
        "f>i": "fptosi fptoui",
        "?>?": "bitcast",
    },
    "math": {
        "f": "absf sqrt rsqrt exp exp2 expm1 log log2 log10 log1p tanh erf floor ceil trunc round roundeven",
        "ff": "copysign powf",
        "fi": "fpowi",
        "fff": "fma",
        "i": "absi",
    },
}
FORMS = {
    f"{dialect}.{name}": form
    for dialect, forms in _BY_FORM.items()
    for form, names in forms.items()
    for name in names.split()
}


def applied(name: str, args: Sequence[Term], result: str, predicate: str | None = None) -> Term:
    op, (operands, _, to) = name.partition(".")[2], FORMS[name].partition(">")
    types = [*map(type_of, args)]
    kinds = "".join("f" if is_float(each) else "i" for each in (*types, *([result] if to else [])))
    fits = len(args) == len(operands) and all(
        x in ("?", y) for x, y in zip(operands + to, kinds, strict=True)
    )
    if not fits or not _widths_fit(op, types, result, bool(to)):
        raise InputError(f"{name} cannot take {', '.join(types) or 'nothing'} and give {result}")
    if op in primitives.PREDICATES and predicate not in primitives.PREDICATES[op]:
        raise InputError(f"{name} has no predicate {predicate}")
    if op == "fma" and result == "f64":
        raise InputError("math.fma of f64 is not supported; write it as arith.mulf and arith.addf")
    if op.startswith("index_cast"):
        return cast(args[0], result, is_unsigned=op.endswith("ui"))
    return apply(op, *args, to=result if to else None, predicate=predicate)


def _widths_fit(op: str, types: Sequence[str], result: str, is_cast: bool) -> bool:
    if not is_cast:
        alike = types[1:] if op == "select" else types[:1] if op == "fpowi" else types
        wanted = "i1" if op in primitives.PREDICATES else alike[0]
        return len(set(alike)) == 1 and result == wanted and (op != "select" or types[0] == "i1")
    growth = bits_of(result) - bits_of(types[0])
    return (
        growth > 0
        if op.startswith("ext")
        else growth < 0
        if op.startswith("trunc")
        else op != "bitcast" or not growth
    )
