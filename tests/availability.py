"""Skips a test whose code this machine cannot run."""

import pytest

from tools import harness


def unless_unavailable(function, *arguments):
    try:
        return function(*arguments)
    except harness.Unavailable as reason:
        pytest.skip(str(reason))
