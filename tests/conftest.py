import gc
import os
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import fuzzing
from tilewright.machine import host

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.pluginmanager.register(fuzzing)
    # A shell starts a background job with SIGINT ignored, which every child would inherit. Tests send it.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in ("TILEWRIGHT_TUNING", "TILEWRIGHT_NUM_THREADS", *host.THREAD_LIMITS):
        os.environ.pop(name, None)
    # The workers of one run share compiled code, and none of it comes from or goes to the user's cache.
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="tilewright-cache-")
        config.add_cleanup(folder.cleanup)
        os.environ["TILEWRIGHT_CACHE_DIR"] = folder.name


def pytest_collection_finish():
    # The peers' modules hold millions of objects, which each full collection would visit again.
    gc.freeze()


def pytest_sessionfinish():
    # IREE's bindings would report its frozen objects as leaks.
    gc.unfreeze()


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skips_in_ci((yield))


def _without_skips_in_ci(report):
    """CI installs everything, so only the CPU can be a reason to skip."""
    if report.skipped and os.environ.get("TILEWRIGHT_NO_SKIPS") and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith("this CPU"):
            report.outcome, report.longrepr = "failed", f"skipped, which CI does not allow: {reason}"
    return report
