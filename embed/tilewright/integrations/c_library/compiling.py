"""Compiles many small modules on all processors, through the disk cache."""

import multiprocessing
import signal
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

from tqdm import tqdm

from tilewright.compiler import jit
from tilewright.machine import host
from tilewright.machine.target import Target
from tilewright.support.errors import InputError

# Starting a process takes as long as compiling so many.
_UNITS_PER_PROCESS = 4


class Unit(NamedTuple):
    """A module of IR that becomes one object."""

    source: str
    target: Target
    # It takes the short list of passes.
    quick: bool = True


def _object(unit: Unit) -> bytes:
    return jit.compiled(unit.source, lambda: unit.source, unit.target, quick=unit.quick)


def objects(units: Sequence[Unit]) -> list[bytes]:
    processes = min(host.thread_count(), len(units) // _UNITS_PER_PROCESS)
    progress = {"total": len(units), "desc": "compiling", "leave": False, "disable": None}
    if processes < 2:
        return list(tqdm(map(_object, units), **progress))
    # Ctrl-C ends the others at once, with no traceback.
    on_interrupt = signal.SIG_IGN if signal.getsignal(signal.SIGINT) == signal.SIG_IGN else signal.SIG_DFL
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(processes, context, signal.signal, (signal.SIGINT, on_interrupt))
    try:
        return list(tqdm(pool.map(_object, units), **progress))
    except BrokenProcessPool:
        raise InputError(
            "a process died while compiling; if memory is short, set TILEWRIGHT_NUM_THREADS=1"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)
