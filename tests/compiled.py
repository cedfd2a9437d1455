"""Writes MLIR functions, compiles them ahead of time, and calls the object code between guard pages."""

import numpy as np

from availability import skipping_if_unavailable
from products import exact_type, operand
from tilewright import cli
from tilewright.aot import mlir
from tilewright.aot.interface import Options
from tilewright.aot.mlir.named import PRODUCTS
from tilewright.aot.module import Module
from tilewright.machine import architectures
from tilewright.machine.target import Target
from tilewright.ops.dense.emitter import DONE
from tilewright.runtime.dtypes import dtype_of
from tools import harness
from tools.harness import machines

PLAIN = Options()


def source(op="matmul", types="f32 f32 f32", *, name="f", fill=None, **static):
    """A function that adds to its third argument, or fills it first. `static` fixes the sizes of axes."""
    lhs, rhs, out = (
        "tensor<" + "".join(f"{static.get(axis, '?')}x" for axis in axes.split()) + element + ">"
        for axes, element in zip(PRODUCTS[f"linalg.{op}"], types.split(), strict=True)
    )
    element, start = types.split()[2], "%c"
    lines = [f"func.func @{name}(%a: {lhs}, %b: {rhs}, %c: {out}) -> {out} {{"]
    if fill is not None:
        start = "%filled"
        lines.append(f"%value = arith.constant {fill} : {element}")
        lines.append(f"%filled = linalg.fill ins(%value : {element}) outs(%c : {out}) -> {out}")
    lines.append(f"%r = linalg.{op} ins(%a, %b : {lhs}, {rhs}) outs({start} : {out}) -> {out}")
    return "\n".join([*lines, f"return %r : {out}", "}", ""])


def command(capsys, *words):
    """The status, the output and the errors of `tilewright`."""
    try:
        status = cli.main([str(word) for word in words])
    except SystemExit as exit:
        status = exit.code
    return status, *capsys.readouterr()


def foreign_targets():
    """Each ABI's baseline, and the most that QEMU has, short of the matrix units."""
    for arch in architectures.names():
        if machine := machines.described().get(arch):
            abis = architectures.library_abis(architectures.facts_of(arch))
            yield from (Target(arch, abi=abi) for abi in abis)
            known = Target(arch)._facts["cpu_data"]
            features = [name for name in machine["emulated"] if name in known and not name.startswith("sme")]
            yield Target(arch, features=features)


def expected(function, arrays):
    letters = {"M0": "i", "N0": "j", "K0": "q"}
    lhs, rhs, out = (
        "".join(letters.get(axis, axis) for axis in part.axes)
        for part in (function.lhs, function.rhs, function.out)
    )
    exact = exact_type(arrays["lhs"])
    a, b = (arrays[name].astype(exact) for name in ("lhs", "rhs"))
    start = arrays["acc"].astype(exact) if function.fill is None else exact(function.fill)
    return np.einsum(f"{lhs},{rhs}->{out}", a, b, optimize=True) + start


def stored(values, dtype):
    """Integers wrap."""
    return values.astype(np.int64).astype(dtype) if dtype.kind in "iu" else values.astype(dtype)


class Compiled:
    """The first function of `text`."""

    def __init__(self, text, target=None, options=PLAIN):
        self.target = target or Target.host()
        self.module = Module(mlir.parse(text)[:1], self.target, options)
        self.source = self.module.sources[0]
        self.interface = self.source.interface
        self.linked = self.module.link()
        self.program = harness.Program(self.target, self.linked.object)

    def arrays(self, sizes):
        """Operands, and a result that is full of what no product gives."""
        interface, arrays = self.interface, {}
        for seed, (name, part) in enumerate(interface.operands.items()):
            shape = [{**sizes, **interface.static}[axis] for axis in part.axes]
            arrays[name] = operand(shape, dtype_of(interface.element(name)), seed)
            arrays[name].flags.writeable = name == "result"
        arrays["result"].reshape(-1).view(np.uint8)[:] = 0xFF
        return arrays

    def run(self, *calls):
        """Each call is what its function's name adds to the symbol, and its arguments by name."""
        interface = self.interface
        with skipping_if_unavailable():
            return self.program.run(
                [
                    harness.Call(
                        interface.symbol + suffix,
                        [values[name] for name, _ in interface.exports[suffix]],
                        guard=("end", "start")[number % 2],
                        label=str({name: value for name, value in values.items() if isinstance(value, int)}),
                    )
                    for number, (suffix, values) in enumerate(calls)
                ]
            )

    def compute(self, *cases, count=1):
        """Run each dictionary of arguments with just the scratch that it asks for, as `count` workgroups."""
        needs = self.run(*(("_scratch_size", case) for case in cases))
        assert max(needs) <= self.source.most_scratch
        calls = [
            (
                "_dispatch" if count > 1 else "",
                {**case, "scratch": np.zeros(need, np.uint8), "id": id, "count": count},
            )
            for case, need in zip(cases, needs, strict=True)
            for id in range(count)
        ]
        # A batch of calls copies its arrays in before any of them runs.
        for batch in [calls] if count == 1 else ([call] for call in calls):
            assert [status & 0xFFFFFFFF for status in self.run(*batch)] == [DONE] * len(batch)

    def check(self, *shapes, count=1, **more):
        """Each shape gives the sizes of the function's axes, in the order B, M, N, K, M0, N0, K0."""
        every = [dict(zip(self.interface.axes, shape, strict=True)) for shape in shapes]
        cases = [sizes | self.arrays(sizes) | more for sizes in every]
        self.compute(*cases, count=count)
        for shape, case in zip(shapes, cases, strict=True):
            wanted = stored(expected(self.interface.function, case), case["result"].dtype)
            np.testing.assert_array_equal(case["result"], wanted, err_msg=str(shape), strict=True)
