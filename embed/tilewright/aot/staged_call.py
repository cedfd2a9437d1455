"""Calls the stages of a compiled network on the thread pool, with no Python between them."""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.compiler import ir, jit
from tilewright.machine.target import Target
from tilewright.runtime import native

# The first words of the table. The dispatch function's arguments follow.
_STAGE, _STATUS, _FUNCTION, _ARGUMENTS = range(4)
# The parameters that the pool gives.
_OF_A_PART = {"own_scratch": "ptr %scratch", "id": "i64 %id", "count": "i64 %count"}
_RUN_STAGES = ctypes.PYFUNCTYPE(None, *[ctypes.c_ssize_t] * 5)


@functools.lru_cache(maxsize=16)
def _workgroup(names: tuple[str, ...]) -> jit.Code:
    body = ir.Module(Target.host()).function(
        "void @part", ["ptr %table", "i64 %id", "i64 %count", "ptr %scratch"]
    )

    def word(place: int, kind: str = "i64") -> str:
        return body.value(f"load {kind}, ptr {body.offset('%table', 8 * place)}")

    places = (_STAGE if name == "stage" else _ARGUMENTS + number for number, name in enumerate(names))
    passed = [_OF_A_PART.get(name) or f"i64 {word(place)}" for name, place in zip(names, places, strict=True)]
    status = body.value(f"call i32 {word(_FUNCTION, 'ptr')}({', '.join(passed)})")
    with body.when(body.value(f"icmp ne i32 {status}, 0")):
        wide = body.value(f"zext i32 {status} to i64")
        body.do(f"store atomic i64 {wide}, ptr {body.offset('%table', 8 * _STATUS)} monotonic, align 8")
    body.do("ret void")
    return jit.load(str(body.module), ["part"], quick=True)


class StagedCall:
    """`names` are the parameters of the dispatch function, and `parts` has the count for each stage."""

    def __init__(
        self,
        dispatch: int,
        names: Sequence[str],
        values: Mapping[str, Any],
        parts: Sequence[int],
        threads: int,
    ) -> None:
        given = (values.get(name, 0) for name in names)
        words = (each.ctypes.data if isinstance(each, np.ndarray) else each for each in given)
        self._table, self._parts = np.array([0, 0, dispatch, *words], np.intp), np.array(parts, np.intp)
        self._values, self._code = (
            values,
            _workgroup(tuple("" if x not in (*_OF_A_PART, "stage") else x for x in names)),
        )
        addresses = self._code["part"], self._table.ctypes.data, self._parts.ctypes.data
        self._run = functools.partial(
            _RUN_STAGES(native.address("tw_run_stages")), *addresses, len(parts), threads
        )

    def __call__(self) -> int:
        """Gives the status."""
        self._run()
        return int(self._table[_STATUS])
