"""Ctrl-C in the middle of native code."""

import contextlib
import signal

import pytest


@contextlib.contextmanager
def ctrl_c_soon():
    """Expects the block to be interrupted. The timer counts CPU time, so a busy machine changes nothing."""
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
