"""A three-layer MLP as torch-mlir writes it, through `tilewright compile` and through IREE."""

import argparse
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import scipy.special

from tilewright.aot import mlir
from tilewright.aot.execute import Program
from tilewright.machine.target import Target
from tilewright.runtime import native
from tilewright.runtime.native import Array
from tilewright.support.errors import InputError
from tilewright.support.report import table
from tilewright.support.timing import take_turns

from . import compile, iree_peer, options
from .contest import require_right
from .summary import OURS

_FUNCTION, _DYNAMIC = "mlp", "?"
_MOST_SIZE, _MOST_THREADS = 4096, 64
# The operands that each takes after its input, and what it computes.
_ACTIVATIONS: dict[str, tuple[dict[str, str], Callable[[Array], Array]]] = {
    "gelu": ({"%none": "!torch.str"}, lambda x: x * scipy.special.ndtr(x)),
    "relu": ({}, lambda x: np.maximum(x, 0)),
}
_OPTIMISED = "--iree-opt-level=O3"
# IREE's other flags for data tiling and threads, and its caching allocator, gain nothing beyond noise.
SETTINGS = {
    "plain": (_OPTIMISED,),
    "data-tiled": (_OPTIMISED, iree_peer.DATA_TILING),
    "all ukernels": (_OPTIMISED, iree_peer.DATA_TILING, "--iree-llvmcpu-enable-ukernels=all"),
    "no ukernels": (_OPTIMISED, iree_peer.DATA_TILING, "--iree-llvmcpu-enable-ukernels=none"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--widths",
        nargs=4,
        type=int,
        default=[512, 1024, 1024, 256],
        metavar="N",
        help="from input to output",
    )
    add("--activation", choices=_ACTIVATIONS, default="gelu", help="of the hidden layers (default: gelu)")
    add("--batches", nargs="+", type=int, default=[1, 4, 16, 64, 256], metavar="M")
    options.add_threads(parser)
    add(
        "--settings",
        nargs="+",
        choices=SETTINGS,
        default=list(SETTINGS),
        help="IREE's, of which the best counts",
    )
    add("--code-only", action="store_true", help="do not time the compilers")


def _tensor(*sizes: int | str) -> str:
    return f"!torch.vtensor<[{','.join(map(str, sizes))}],f32>"


class Mlp:
    """With random weights, which keep the values near 1."""

    def __init__(self, widths: Sequence[int], activation: str) -> None:
        self.widths, self.activation, random = widths, activation, np.random.default_rng(0)
        self.layers = [
            [random.standard_normal(shape, np.float32) / k**0.5 for shape in ((n, k), (n,))]
            for k, n in itertools.pairwise(widths)
        ]

    def __call__(self, x: Array) -> Array:
        for number, (weights, bias) in enumerate(self.layers):
            x = (_ACTIVATIONS[self.activation][1](x) if number else x.astype(np.float64)) @ weights.T + bias
        return x

    def source(self, batch: int | str) -> str:
        """In linalg, from the torch dialect."""
        lines, resources, extra = ['%none = torch.constant.str "none"'], [], _ACTIVATIONS[self.activation][0]

        def call(result: str, operator: str, operands: dict[str, str], kind: str) -> dict[str, str]:
            names, kinds = ", ".join(operands), ", ".join(operands.values())
            lines.append(f"{result} = torch.aten.{operator} {names} : {kinds} -> {kind}")
            return {result: kind}

        def constant(name: str, values: Array) -> dict[str, str]:
            # A resource starts with its alignment.
            resources.append(f'{name}: "0x04000000{values.astype("<f4").tobytes().hex()}"')
            literal = f"dense_resource<{name}> : tensor<{'x'.join(map(str, values.shape))}xf32>"
            lines.append(f"%{name} = torch.vtensor.literal({literal}) : {_tensor(*values.shape)}")
            return {f"%{name}": _tensor(*values.shape)}

        first, last = (_tensor(batch, self.widths[end]) for end in (0, -1))
        x = {"%x": first}
        for number, (weights, bias) in enumerate(self.layers):
            if number:
                x = call(f"%hidden{number}", self.activation, x | extra, *x.values())
            x |= constant(f"weights{number}", weights) | constant(f"bias{number}", bias)
            x = call(f"%layer{number}", "linear", x, _tensor(batch, len(bias)))
        lines = [
            f"func.func @{_FUNCTION}(%x: {first}) -> {last} {{",
            *lines,
            f"return {min(x)} : {last}",
            "}",
        ]
        lines.append("{-# dialect_resources: { builtin: { " + ", ".join(resources) + " } } #-}")
        return iree_peer.lowered("\n".join(lines))


class _Compiled:
    """By both compilers."""

    def __init__(self, source: str, *settings: str) -> None:
        self.ours = Program(mlir.parse(source)[0], Target.host())
        self.theirs = {name: iree_peer.compile_program(source, SETTINGS[name]) for name in settings}


def _speeds(mlp: Mlp, arguments: argparse.Namespace) -> Iterator[list[object]]:
    threads, random = arguments.threads, np.random.default_rng(1)
    dynamic = _Compiled(mlp.source(_DYNAMIC), *arguments.settings)
    for batch in arguments.batches:
        x = native.aligned_copy(random.standard_normal((batch, mlp.widths[0]), np.float32))
        builds = {"static": _Compiled(mlp.source(batch), *arguments.settings), "dynamic": dynamic}
        ours = {kind: build.ours.prepared([x], threads) for kind, build in builds.items()}
        theirs = {
            f"{kind}, {name}": iree_peer.load(program, _FUNCTION, [x], threads)
            for kind, build in builds.items()
            for name, program in build.theirs.items()
        }
        expected = mlp(x)
        for name, call in (ours | theirs).items():
            found, contender = (call(), OURS) if name in ours else (call().to_host(), "IREE")
            require_right(np.allclose(found, expected, 1e-4, 1e-4), f"{contender} ({name})", f"batch {batch}")
        bare = {name: iree_peer.without_conversions(call) for name, call in theirs.items()}
        seconds = take_turns(ours | bare, threaded=threads > 1)
        best = min(theirs, key=seconds.__getitem__)
        work = 2e-9 * batch * sum(weights.size for weights, _ in mlp.layers)
        speeds = (work / seconds[name] for name in (*ours, best))
        yield [batch, *speeds, best, *(seconds[best] / seconds[kind] for kind in ours)]


def _compile_times(mlp: Mlp, arguments: argparse.Namespace) -> Iterator[list[object]]:
    for batch in (max(arguments.batches), _DYNAMIC):
        with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
            commands = compile.commands(mlp.source(batch), Path(folder), iree_peer.SETTINGS)
            ours, *theirs = take_turns(dict(enumerate(commands))).values()
        yield [
            "dynamic" if batch == _DYNAMIC else "static",
            ours,
            *theirs,
            *(seconds / ours for seconds in theirs),
        ]


def run(arguments: argparse.Namespace) -> None:
    if not all(0 < size <= _MOST_SIZE for size in (*arguments.widths, *arguments.batches)):
        raise InputError(f"--widths and --batches must be from 1 to {_MOST_SIZE}")
    threads, cpu = options.threads(arguments, _MOST_THREADS), Target.host().cpu
    mlp, widths = Mlp(arguments.widths, arguments.activation), "-".join(map(str, arguments.widths))
    print(f"{widths} with {mlp.activation}, f32, {threads} thread(s) of {cpu}, in GFLOP/s.")
    header = ["batch", "static", "dynamic", "IREE's best", "which is", "static / IREE", "dynamic / IREE"]
    print(table(header, _speeds(mlp, arguments)))
    if not arguments.code_only:
        header = [
            "seconds to compile",
            "Tilewright",
            "IREE",
            "data-tiled",
            "IREE / ours",
            "data-tiled / ours",
        ]
        print(f"\n{table(header, _compile_times(mlp, arguments))}")
