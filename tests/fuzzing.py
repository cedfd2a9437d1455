"""A pytest plugin for the differential tests, which compare random cases with independent references.

Each is named `test_differential...`, and takes the fixture `fuzz`. Usually it tries a few fixed seeds. With
TILEWRIGHT_FUZZ_MINUTES=30, the selected tests share that time and try new ones. TILEWRIGHT_FUZZ_SEED=N has
each start at that seed, which repeats a failure.
"""

import itertools
import os
import secrets
import time
from collections import Counter
from pathlib import Path

import pytest

from tilewright.support.report import table

_MINUTES = float(os.environ.get("TILEWRIGHT_FUZZ_MINUTES", 0))
_FIRST_SEED = os.environ.get("TILEWRIGHT_FUZZ_SEED")
# Time is to spare, or a seed of such a run is being repeated.
IS_THOROUGH = bool(_MINUTES or _FIRST_SEED)
# It passes the deadline on to xdist's workers.
_DEADLINE = "TILEWRIGHT_FUZZ_DEADLINE"


def _latest_seeds(config):
    """Has a file for each test that has started. So a seed outlives a crash, as against a guard page."""
    return config.cache.mkdir("differential")


# Before xdist starts its workers.
@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    if _MINUTES and not hasattr(session.config, "workerinput"):
        os.environ[_DEADLINE] = str(time.time() + 60 * _MINUTES)
        for path in _latest_seeds(session.config).iterdir():
            path.unlink()


def pytest_report_header(config):
    return [f"each differential test keeps its latest seed in {_latest_seeds(config)}"] if _MINUTES else []


def _timed_seeds(request):
    """At least one, and then until this test's share of the remaining time is over."""
    folder, workers = _latest_seeds(request.config), int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    waiting = sum("fuzz" in item.fixturenames for item in request.session.items) - len([*folder.iterdir()])
    # Each of the other workers is in the midst of a test.
    share = workers / (max(waiting, 1) + workers - 1)
    end = time.time() + share * (float(os.environ[_DEADLINE]) - time.time())
    for seed in itertools.count(int(_FIRST_SEED or secrets.randbits(40))):
        Path(folder, f"{request.path.stem}-{request.node.name}").write_text(f"{seed}\n")
        yield seed
        if time.time() > end:
            return


@pytest.fixture
def fuzz(request):
    def run(front_end, check, seeded=1):
        """`check(seed)` gives, for each case that passes, the kinds that it is of."""
        fixed, counts = [int(_FIRST_SEED)] if _FIRST_SEED else range(seeded), {}
        request.node.user_properties.append(("cases", (front_end, counts)))
        for seed in _timed_seeds(request) if _MINUTES else fixed:
            try:
                for kind in itertools.chain.from_iterable(check(seed)):
                    counts[kind] = counts.get(kind, 0) + 1
            except Exception as error:
                error.add_note(f"To repeat: TILEWRIGHT_FUZZ_SEED={seed} pytest -m '' '{request.node.nodeid}'")
                raise
        if not counts:
            pytest.skip("this CPU took none of the cases through our code")

    return run


def pytest_terminal_summary(terminalreporter):
    counts = {}
    for report in (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")):
        for front_end, cases in (value for name, value in report.user_properties if name == "cases"):
            counts.setdefault(front_end, Counter()).update(cases)
    if _MINUTES and counts:
        kinds, front_ends = sorted(set().union(*counts.values())), sorted(counts, key=str.lower)
        rows = [[kind, *(counts[each].get(kind) for each in front_ends)] for kind in kinds]
        terminalreporter.section("cases that passed")
        terminalreporter.line(table(["", *front_ends], rows))
