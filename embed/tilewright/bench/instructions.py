"""Holds the peers to the instructions that TILEWRIGHT_CPU leaves to us."""

import os

import llvmlite.binding as binding

from tilewright.machine.target import Target
from tilewright.support.errors import InputError

from . import blas

# What makes a matmul faster than AVX2 does.
_PAST_AVX2 = {"avx512f", "avxvnni"}
# Each library reads its own when it is first used.
_AVX2_SETTINGS = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "LIBXSMM_TARGET": "hsw",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
_WITH_NO_SETTING = ("ORT", "XNNPACK")


def _host_features() -> set[str]:
    return {name for name, present in binding.get_host_cpu_features().items() if present}


def hold_peers() -> tuple[str, ...]:
    """To AVX2, if the CPU has more and we do not use it. Returns the peers that cannot be held."""
    ours = set(Target.host().features)
    if "avx2" not in ours or ours & _PAST_AVX2 or not _host_features() & _PAST_AVX2:
        return ()
    os.environ.update(_AVX2_SETTINGS)
    openblas = blas.openblas_library()
    if openblas and openblas.architecture not in ("Haswell", "Zen"):
        raise InputError(
            f"NumPy has loaded kernels for {openblas.architecture}, and TILEWRIGHT_CPU holds us to AVX2; "
            "set OPENBLAS_CORETYPE=Haswell too"
        )
    return _WITH_NO_SETTING
