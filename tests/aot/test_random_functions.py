"""`tilewright compile` and `run` against NumPy, over static and dynamic sizes, types, options and CPUs.

A compiled function is known only by its object file and its header.
"""

import itertools
import math
import re
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import pytest

from availability import skipping_if_unavailable
from compiled import command, foreign_targets
from products import lesser_cpus
from random_functions import MIXES, TILE_AXES, Mix, NarrowFunction, RandomFunction
from tilewright import Target
from tilewright.runtime import native
from tilewright.runtime.dtypes import dtype_of
from tools import harness
from tools.harness import machines
from tools.harness.values import Rows

HOST = Target.host()
# Compiling takes far longer than a product, so each function gets several.
PRODUCTS = 10
MOST_WORK = {machines.NATIVE: 1 << 25, machines.EMULATED: 1 << 20}

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


class Machine(NamedTuple):
    """A target, and if it is portable, the CPUs that `cpu_data` may describe."""

    target: Target
    cpus: tuple[Target, ...] = ()


def native_machine(random):
    lesser = [Target(HOST.arch, cpu=cpu) for cpu in lesser_cpus()]
    if random.random() < 0.1:
        return Machine(Target(HOST.arch, portable=True), (HOST, *lesser))
    return Machine(random.choice([HOST] * len(lesser) + [HOST, *lesser]))


def emulated_machine(random):
    if random.random() < 0.1:
        arch, features = random.choice([("arm_64", "dotprod,i8mm,bf16,fp16fml"), ("riscv_64", "v,zvfh")])
        if arch != HOST.arch:
            return Machine(Target(arch, portable=True), (Target(arch), Target(arch, features=features)))
    return Machine(random.choice([each for each in foreign_targets() if each.arch != HOST.arch]))


def target_flags(target):
    flags = ["--arch", target.arch, "--abi", target.abi]
    if target.portable:
        return [*flags, "--portable"]
    if target == HOST:
        return []
    return [*flags, "--cpu", target.cpu, *(f"--features=+{name}" for name in sorted(machines.needs(target)))]


def dirty(shape, dtype=np.uint8):
    """Bytes that are NaN in every float type."""
    return (
        np.full(np.prod(shape, dtype=int) * np.dtype(dtype).itemsize, 0xFF, np.uint8)
        .view(dtype)
        .reshape(shape)
    )


def converted(values, element):
    """As the kernels store a result."""
    dtype = dtype_of(element)
    if element.kind == "integer":
        values = np.rint(values.astype(np.float64)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    with np.errstate(over="ignore"):
        return values.astype(dtype)


class CompiledFunction:
    """A random function, compiled with random options, and linked with a caller in C."""

    def __init__(self, capsys, function, machine):
        self.function, self.machine, self.random = function, machine, function.random
        self.name = self.random.choice(["", "my_"]) + "f"
        flags = [*target_flags(machine.target), f"--prefix={self.name[:-1]}", *self._choose_options()]
        Path("f.mlir").write_text(function.text)
        self.label = f"tilewright compile f.mlir -o f.o {' '.join(flags)}\n{function.text}"
        status, _, err = command(capsys, "compile", "f.mlir", "-o", "f.o", *flags)
        assert status == 0, self.label + err
        header = Path("f.h").read_text()
        self.most_scratch = int(re.search(r"_MAX_SCRATCH (\d+)", header)[1])
        prototypes = dict(re.findall(rf"^\w+ {self.name}(\w*)\((.*?)\);", header, re.MULTILINE | re.DOTALL))
        caller = harness.compile_c(header + self._caller(prototypes), machine.target)
        self.parameters = {
            suffix: re.findall(r"[ *](\w+)(?:,|$)", listed) for suffix, listed in prototypes.items()
        }
        self.program = harness.Program(machine.target, Path("f.o").read_bytes(), caller)

    def _choose_options(self):
        function, elements = self.function, self.function.library.elements

        def chance(probability):
            return function.op != "mmt4d" and self.random.random() < probability

        self.steps = [name for name in ("bias", "scale", "zero_point", "low", "high") if chance(0.2)]
        flags = [f"--epilogue={name}" for name in self.random.sample(self.steps, len(self.steps))]
        flags += ["--prepack-rhs"] * chance(0.25) + ["--strided"] * chance(0.5)
        self.out = value = function.elements["acc"]
        if "scale" in self.steps and value.kind == "integer":
            self.out = value = elements["f32"]
        if chance(0.3):
            # The others promise more than the sums hold, and are refused.
            can_wrap = any(function.elements[name].bits >= 16 for name in ("lhs", "rhs"))
            refused = ("f64",) if value.kind == "float" else ("f32", "f64") if can_wrap else ()
            stored = (elements["f32"] if value.bits == 16 else value).to
            self.out = elements[self.random.choice([name for name in stored if name not in refused])]
            flags.append(f"--out-type={self.out.name}")
        self.in_place = (
            function.fill is None and self.out == function.elements["acc"] and self.random.random() < 0.4
        )
        return flags

    def _caller(self, prototypes):
        """Adds NAME_in_parts, whose `count` parts share one scratch, and may take `result` as `acc`."""
        prototypes["_in_parts"] = f"{prototypes['']}, intptr_t count"
        arguments = ", ".join(re.findall(r"(\w+)(?:,|$)", prototypes[""]))
        arguments = arguments.replace("acc", "result") if self.in_place else arguments
        return f"""intptr_t {self.name}_in_parts({prototypes["_in_parts"]}) {{
          if (count == 1) return {self.name}({arguments});
          int32_t status = 0;
          for (intptr_t id = count; id--;) status |= {self.name}_dispatch({arguments}, id, count);
          return status;
        }}"""

    def _call(self, suffix, cases):
        calls = [
            harness.Call(
                self.name + suffix,
                [case[name] for name in self.parameters[suffix]],
                self.random.choice(["start", "end"]),
                self._described(case),
            )
            for case in cases
        ]
        with skipping_if_unavailable():
            return self.program.run(calls)

    def _described(self, case):
        return self.label + str({name: value for name, value in case.items() if isinstance(value, int)})

    def _with_epilogue(self, sums, case):
        """Puts the steps' operands in `case`, and returns what they make of `sums`."""
        function, columns = self.function, case.get("N", 1)
        shape, sums = sums.shape, sums.reshape(sums.size // max(columns, 1), columns)
        for step in self.steps:
            if step == "bias":
                case[step] = function.operand(columns, function.sum)
            elif step == "scale":
                sums = sums.astype(np.float32) if sums.dtype.kind == "i" else sums
                # Powers of two, so that a fused multiply and add rounds as separate ones do.
                case[step] = np.exp2([self.random.randint(-12, 1) for _ in range(columns)]).astype(sums.dtype)
            else:
                case[step] = np.array([{"zero_point": 3, "low": -20, "high": 300}[step]], sums.dtype)
            apply = {"scale": np.multiply, "low": np.maximum, "high": np.minimum}.get(step, np.add)
            sums = apply(sums, case[step])
        return converted(sums, self.out).reshape(shape)

    def _placed(self, name, values, case, blank=False):
        """Puts an operand in `case`, with dirt between its rows if the function takes their stride."""
        gap = self.random.choice([0, 1, 7]) if f"{name}_stride" in self.parameters[""] else 0
        # Only an mmt4d has two 4-bit elements in a byte.
        packs = name == "rhs" and self.function.op == "mmt4d"
        element = self.function.elements["rhs"] if packs else self.out
        rows = Rows(values.reshape(math.prod(values.shape[:-1]), values.shape[-1]), element, gap, blank=blank)
        case |= {name: rows.memory if name == "result" else rows.read_only(), f"{name}_stride": rows.stride}
        return rows

    def _new_case(self):
        sizes = self.function.sizes()
        case = {TILE_AXES.get(axis, axis): size for axis, size in sizes.items()}
        operands = self.function.operands(sizes)
        case["expected"] = self._with_epilogue(self.function.sums(operands), case)
        for name, values in operands.items():
            self._placed(name, values, case)
        start = operands["acc"] if self.in_place else case["expected"]
        case["rows"] = self._placed("result", start, case, blank=not self.in_place)
        if self.in_place:
            case["acc_stride"] = case["result_stride"]
        if self.machine.cpus:
            case["cpu_data"] = np.array([self.random.choice(self.machine.cpus).cpu_data, *[0] * 7], np.uint64)
        return case | {"count": self.random.choice([1, 1, 2, 3, 8, 50])}

    def check(self):
        cases = [self._new_case() for _ in range(PRODUCTS)]
        if "_pack_rhs" in self.parameters:
            for case, size in zip(cases, self._call("_packed_rhs_size", cases), strict=True):
                case["packed_rhs"] = dirty(size)
            assert not any(status & 0xFF for status in self._call("_pack_rhs", cases)), self.label
            for case in cases:
                case["packed_rhs"].flags.writeable = False
        for case, size in zip(cases, self._call("_scratch_size", cases), strict=True):
            assert size <= self.most_scratch, self._described(case)
            case["scratch"] = dirty(size + self.random.randrange(64)) if size else 0
        assert not any(self._call("_in_parts", cases)), self.label
        for case in cases:
            assert case["rows"].gaps_are_intact(), self._described(case)
            found, expected = (
                each.astype(np.float64).ravel() for each in (case["rows"].read(), case["expected"])
            )
            np.testing.assert_array_equal(found, expected, self._described(case))


def check_compile(capsys, mix, choose_machine, seed, kind=RandomFunction):
    random = Random(f"{mix} {choose_machine.__name__} {seed}")
    machine = choose_machine(random)
    most_work = MOST_WORK.get(machines.how(machine.target), 0)
    function = kind(mix, machine.target, random, most_work)
    (compiled := CompiledFunction(capsys, function, machine)).check()
    return [function.kinds(prepacked="_pack_rhs" in compiled.parameters)] * PRODUCTS


def check_run(capsys, monkeypatch, mix, seed):
    random = Random(f"{mix} run {seed}")
    target = native_machine(random).target
    function = RandomFunction(mix, target, random, MOST_WORK[machines.NATIVE])
    Path("f.mlir").write_text(function.text)
    words = ["run", "f.mlir", *target_flags(target), *(f"--input={name}.npy" for name in function.arguments)]
    monkeypatch.setattr(native, "aligned_empty", dirty)
    for _ in range(PRODUCTS // 2):
        sizes = function.sizes()
        operands = function.operands(sizes)
        for name, values in operands.items():
            np.save(name, np.asarray(values, order=random.choice("CF")))
        monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", str(random.randint(1, 3)))
        status, _, err = command(capsys, *words, "--output", "r.npy")
        label = f"tilewright {' '.join(words)}\n{function.text}{sizes}"
        assert status == 0, label + err
        expected = converted(function.sums(operands), function.elements["acc"])
        found = np.load("r.npy").view(expected.dtype)
        np.testing.assert_array_equal(
            found.astype(np.float64), expected.astype(np.float64), label, strict=True
        )
    return [function.kinds()] * (PRODUCTS // 2)


def each_mix(every, mixes=MIXES):
    """The default run takes one of `every` mixes, and the slow run takes the others."""
    marks = ([pytest.mark.slow] * bool(number % every) for number in itertools.count())
    return pytest.mark.parametrize("mix", [pytest.param(mix, marks=next(marks)) for mix in mixes], ids=str)


@each_mix(every=9)
def test_compile_natively(capsys, mix):
    check_compile(capsys, mix, native_machine, 0)


@each_mix(every=11)
def test_compile_for_other_architectures(capsys, mix):
    check_compile(capsys, mix, emulated_machine, 0)


@pytest.mark.parametrize(
    "choose_machine", [native_machine, pytest.param(emulated_machine, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("static", ["N", "NK", "MN"])
@pytest.mark.parametrize("op", ["matmul", pytest.param("batch_matmul", marks=pytest.mark.slow)])
def test_compile_with_few_columns(capsys, op, static, choose_machine):
    check_compile(capsys, Mix(op, static), choose_machine, 0, NarrowFunction)


# `run` makes the code that `compile` does, so a third of the mixes will do.
@each_mix(every=8, mixes=MIXES[::3])
def test_run(capsys, monkeypatch, mix):
    check_run(capsys, monkeypatch, mix, 0)


@pytest.mark.slow
@pytest.mark.parametrize("choose_machine", [native_machine, emulated_machine])
def test_differential_compile(fuzz, capsys, choose_machine):
    front_end = "compile" if choose_machine is native_machine else "emulated"
    fuzz(front_end, lambda seed: check_compile(capsys, MIXES[seed % len(MIXES)], choose_machine, seed + 1))


@pytest.mark.slow
def test_differential_run(fuzz, capsys, monkeypatch):
    fuzz("run", lambda seed: check_run(capsys, monkeypatch, MIXES[seed % len(MIXES)], seed + 1))
