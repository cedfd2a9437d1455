"""The two halves of a TVM tensor intrinsic, written in TVMScript: its meaning, and the call of a tile."""

import re
from typing import Any, NamedTuple

import tvm

from tilewright.library import Element, Product
from tilewright.machine.target import Target

from .inlinable import Inlinable


class _Matrix(NamedTuple):
    name: str
    rows: int
    columns: int
    element: Element

    @property
    def region(self) -> str:
        return f"{self.name}[0:{self.rows}, 0:{self.columns}]"


def _indented(lines: list[str], depth: int = 1) -> list[str]:
    return [" " * depth + line for line in lines]


def _prim_func(reads: list[_Matrix], output: _Matrix, body: list[str], *, strided: bool) -> Any:
    matrices = sorted({*reads, output})
    lines = []
    for name, rows, columns, element in matrices:
        layout = f"offset_factor=1, strides=[{name}_stride, 1]" if strided else "offset_factor=1"
        lines += [f"{name}_stride = T.int64()"] if strided else []
        lines += [f'{name} = T.match_buffer({name}_data, ({rows}, {columns}), "{element.numpy}", {layout})']
    access = [f"T.reads({', '.join(matrix.region for matrix in reads)})", f"T.writes({output.region})"]
    lines += ['with T.sblock("root"):', *_indented([*access, *body])]
    header = f"def block({', '.join(f'{matrix.name}_data: T.handle' for matrix in matrices)}):"
    return tvm.script.from_source("\n".join(["@T.prim_func(s_tir=True)", header, *_indented(lines), ""]))


def _loops(extents: dict[str, int], statement: str) -> list[str]:
    """A statement for each vi, vj and vk, as `blockize` leaves it: with no variable for an extent of 1."""
    heads = [
        *(f"for {name} in range({extent}):" for name, extent in extents.items()),
        'with T.sblock("one"):',
    ]
    variables = {f"v{name}": extent for name, extent in extents.items() if extent > 1}
    body = [
        f"{name} = T.axis.{'reduce' if name == 'vk' else 'spatial'}({extent}, {name[1]})"
        for name, extent in variables.items()
    ]
    body.append(re.sub(r"\bv[ijk]\b", lambda index: index[0] if index[0] in variables else "0", statement))
    return [*(" " * depth + head for depth, head in enumerate(heads)), *_indented(body, len(heads))]


def _register(name: str, reads: list[_Matrix], output: _Matrix, meaning: list[str], body: list[str]) -> None:
    halves = _prim_func(reads, output, meaning, strided=False), _prim_func(reads, output, body, strided=True)
    tvm.s_tir.TensorIntrin.register(name, *halves, override=True)


def register_init(name: str, product: Product, sizes: tuple[int, ...], *, writes: bool) -> None:
    """Let plain loops, or nothing, replace `C = 0`."""
    m, n, _ = sizes
    # `decompose_reduction` leaves out the loops of extent 1 too.
    extents = {axis: size for axis, size in {"i": m, "j": n}.items() if size > 1}
    zeros = _loops(extents, f"C[vi, vj] = T.{product.sum.numpy}(0)")
    _register(name, [], _Matrix("C", m, n, product.sum), zeros, zeros if writes else ["T.evaluate(0)"])


def register_update(
    kernel: Inlinable, product: Product, sizes: tuple[int, ...], target: Target, parallel: bool
) -> None:
    """Let a call that brings `kernel` with it replace `C += A B`. In `parallel`, each thread does a part."""
    m, n, k = sizes
    a, b, c = map(_Matrix, "ABC", (m, k, m), (k, n, n), (product.lhs, product.rhs, product.sum))
    lhs, rhs = (
        value if element == product.sum else f'T.Cast("{product.sum.numpy}", {value})'
        for value, element in (("A[vi, vk]", product.lhs), ("B[vk, vj]", product.rhs))
    )
    meaning = _loops({"i": m, "j": n, "k": k}, f"C[vi, vj] = C[vi, vj] + {lhs} * {rhs}")
    # TVM inlines only a callee whose types match exactly. It cannot lower access_ptr for bfloat16.
    word = f'T.Cast("int{target.pointer_bits}", {{}})'.format
    arguments = []
    for name, rows, columns, element in (a, b, c):
        offset = f'T.Cast("int64", {name}.elem_offset) * {element.size}'
        numbers = rows, columns, f"{name}_stride * {element.size}", element.size
        arguments += [f"T.handle_add_byte_offset({name}.data, {offset})", *map(word, numbers)]
    arguments += ["scratch.data", word("part"), word("count" if parallel else "1")]
    body = [
        # TVM keeps a variable in its workspace, at the cost of two calls.
        *(['count = T.Cast("int32", T.call_packed("runtime.NumThreads"))'] if parallel else []),
        f"for part in T.{'parallel(count)' if parallel else 'serial(1)'}:",
        f' scratch = T.alloc_buffer(({max(kernel.scratch, 1)},), "uint8")',
        f' with T.attr(0, "pragma_import_llvm", {kernel.llvm_ir!r}):',
        f'  T.evaluate(T.call_extern("int32", "{kernel.symbol}", {", ".join(arguments)}))',
    ]
    _register(kernel.symbol, [c, a, b], c, meaning, body)
