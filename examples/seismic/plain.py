"""The same scheme as plain C loops, with every size and table known to the compiler: a baseline."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from . import native, scheme

FLAGS = ("-O3", "-march=native", "-ffp-contract=fast")


def _call(step: scheme.Step) -> str:
    """One product, with its matrix stored by outputs."""
    x, y = step.x, step.y
    if isinstance(step, scheme.K1):
        matrix = scipy.sparse.csr_array(step.pattern)
        values = f"{step.values.table} + {step.values.index * matrix.nnz}"
        call = f"mix_quantities(starts, inputs, {values}, {step.modes}"
    else:
        matrix = scipy.sparse.csr_array(step.matrix.T)
        call = f"mix_modes(starts, inputs, values, {matrix.shape[0]}"
    tables = {"int starts": matrix.indptr, "int inputs": matrix.indices}
    if isinstance(step, scheme.K2):
        tables["real values"] = matrix.data
    declared = "".join(
        f"static const {name}[] = {{{str(table.tolist())[1:-1]}}}; " for name, table in tables.items()
    )
    return f"{{ {declared}{call}, {x.name}, {x.modes}, {y.name}, {y.modes}, {step.accumulate:d}); }} "


def compile_passes(order: int, runs: int, dtype: np.dtype[Any]) -> native.Passes:
    """The passes, from the compiler that CC names."""
    to_face = [scheme.neighbour_surface(order, 0, contact)[:1] for contact in range(12)]
    from_face = [scheme.neighbour_surface(order, face, 0)[1:] for face in range(4)]

    def cases(options: list[list[scheme.Step]]) -> str:
        return "".join(
            f"case {case}: {''.join(map(_call, steps))} break; " for case, steps in enumerate(options)
        )

    macros = {
        "real": {4: "float", 8: "double"}[dtype.itemsize],
        "RUNS": runs,
        **{f"{name.upper()}_SIZE": size for name, size in native.element_sizes(order, runs).items()},
        "LOCAL_UPDATE": "".join(map(_call, scheme.local_update(order))),
        "CASES_BY_CONTACT": cases(to_face),
        "CASES_BY_FACE": cases(from_face),
    }
    source = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    source += Path(__file__).with_suffix(".c").read_text()
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/plain.so"
        command = [
            *shlex.split(os.environ.get("CC", "cc")),
            *FLAGS,
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-o",
            library,
        ]
        subprocess.run(command, input=source, text=True, check=True)
        loaded = ctypes.CDLL(library)
    local, neighbour = (native.Pass((name, loaded)) for name in native.SYMBOLS)
    return native.Passes(local, neighbour, loaded)
