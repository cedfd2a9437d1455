"""Threads, forks, signals and memory. Each case has a process of its own, so that a hang is a failure."""

import os
import platform
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tilewright as tw
from checkouts import ROOT
from tilewright.machine import host

PRELUDE = """
import gc, os, signal, threading, time
import numpy as np
import tilewright as tw
from products import assert_same, host_products, operands, reference
"""


def run(script, python=sys.executable, **variables):
    finished = subprocess.run(
        [python, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"} | variables,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout


@pytest.mark.slow
def test_a_long_k_on_a_small_stack(tmp_path):
    script = """
        def work():
            for types in ("f32f32f32", "s8s8s32"):
                a, b = operands(types, 20, 20, 100_000)
                assert_same(tw.matmul(a, b), reference(a, b))
            print("done")
        threading.stack_size(256 << 10)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    """
    assert run(script, TILEWRIGHT_CACHE_DIR=str(tmp_path)) == "done\n"


def test_a_fork_after_threads_can_run_and_compile(tmp_path):
    script = """
        a, b = operands("f32f32f32", 300, 300, 300)
        expected = tw.matmul(a, b, threads=2)
        if os.fork() == 0:
            assert_same(tw.matmul(a, b, threads=2), reference(a, b))
            assert_same(tw.matmul(a, b, clamp=(0, None), threads=2), np.maximum(expected, 0))
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        assert_same(tw.matmul(a, b, threads=2), expected)
    """
    assert run(script, TILEWRIGHT_CACHE_DIR=str(tmp_path)) == "7\n"


@pytest.mark.skipif(sys.platform != "linux", reason="calls prctl")
@pytest.mark.parametrize("has_run", [False, True])
def test_a_process_that_may_not_make_memory_executable_is_told_so(has_run):
    script = f"""
        import ctypes, platform, pytest
        def prctl(*words):
            return ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (*words, 0, 0, 0)))
        a, b = operands("f32f32f32", 9, 9, 9)
        if {has_run}:
            tw.matmul(a, b)
        PR_SET_MDWE, PR_SET_NO_NEW_PRIVS, PR_SET_SECCOMP = 65, 38, 22
        if prctl(PR_SET_MDWE, 1):
            # Before Linux 6.3, a filter does the same: mprotect with PROT_EXEC gets EPERM.
            mprotect = 10 if platform.machine() == "x86_64" else 226
            steps = [(0x20, 0, 0, 0), (0x15, 0, 3, mprotect), (0x20, 0, 0, 32), (0x45, 0, 1, 4)]
            steps += [(6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
            code = np.array(steps, "u2,u1,u1,u4")
            program = np.array([len(code), code.ctypes.data], np.uintp)
            assert not prctl(PR_SET_NO_NEW_PRIVS, 1) and not prctl(PR_SET_SECCOMP, 2, program.ctypes.data)
        if {has_run}:
            assert_same(tw.matmul(a, b), reference(a, b))
        for use in (
            lambda: tw.matmul(a, b, clamp=(0, None)),
            lambda: tw.quantize_rhs(b),
            lambda: tw.sparse_kernel(np.eye(2), side="left", runs=4, outer=1)(np.ones((2, 1, 4), np.float32)),
        ):
            with pytest.raises(PermissionError, match="may not make memory executable"):
                use()
        print("told")
    """
    assert run(script) == "told\n"


@pytest.mark.slow
def test_eight_threads_compile_the_same_objects_as_one(tmp_path):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        def work(types):
            a, b = operands(types, 150, 200, 300)
            for _ in range(20):
                assert_same(tw.matmul(a, b, threads=2), reference(a, b))
        with ThreadPoolExecutor(int(os.environ["WORKERS"])) as pool:
            list(pool.map(work, list(host_products())[:8]))
    """
    objects = []
    for workers in ("1", "8"):
        run(script, TILEWRIGHT_CACHE_DIR=str(tmp_path / workers), WORKERS=workers)
        objects.append({path.name: path.read_bytes() for path in (tmp_path / workers).iterdir()})
    assert len(objects[0]) >= 8
    assert objects[0] == objects[1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_levels_off_as_kernels_are_dropped(tmp_path):
    script = """
        def kernel(number):
            return tw.sparse_kernel(np.array([[number + 2.0, 0], [1, 1]]), side="left", runs=4, outer=1)
        kept, x = kernel(0), np.ones((2, 1, 4), np.float32)
        for number in range(1, 501):
            assert kernel(number)(x)[0, 0, 0] == number + 2
            if number % 250 == 0:
                gc.collect()
                print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
        assert kept(x)[0, 0, 0] == 2
    """
    halfway, end = map(int, run(script, TILEWRIGHT_CACHE_DIR=str(tmp_path)).split())
    assert end - halfway < 8 << 20


INTERRUPTED = """
        from tilewright.ops import native_matmul, variants
        def interrupted(call, delay=0.2):
            "Whether Ctrl-C, soon after the product has been compiled, reaches the caller."
            timer, code = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)), variants._code
            def compile_then_interrupt(*arguments):
                variants._code = code
                compiled = code(*arguments)
                timer.start()
                return compiled
            native_matmul.forget_calls()
            variants._code = compile_then_interrupt
            try:
                call()
                timer.join()
                time.sleep(1)
            except KeyboardInterrupt:
                return True
"""


@pytest.mark.parametrize(
    "sizes",
    [pytest.param((30_000, 1000, 10**7), marks=pytest.mark.slow), (2, 200, 10**13)],
    ids=["large", "deep"],
)
def test_ctrl_c_ends_a_product_that_would_take_hours(sizes):
    script = f"""
        m, n, k = {sizes}
        a, b = (np.broadcast_to(np.float32(1), each) for each in ((m, k), (k, n)))
        print(*(interrupted(lambda: tw.matmul(a, b, threads=threads)) for threads in (1, 2)))
        a, b = operands("f32f32f32", 300, 300, 300)
        assert_same(tw.matmul(a, b, threads=2), reference(a, b))
    """
    assert run(INTERRUPTED + script) == "True True\n"


@pytest.mark.parametrize(
    ("batch", "m", "n", "k"),
    [((), 2000, 2000, 10**6), ((), 6000, 6000, 500), ((40, 30), 300, 300, 300)],
    ids=["long", "short K", "two batch axes"],
)
def test_ctrl_c_leaves_an_accumulator_untouched_or_complete(batch, m, n, k):
    script = f"""
        batch, m, n, k = {batch}, {m}, {n}, {k}
        a = np.broadcast_to(np.ones((batch[0], 1, 1, k) if batch else k, np.float32), (*batch, m, k))
        b = np.broadcast_to(np.ones((1, n), np.float32), (k, n))
        acc = np.zeros((*batch, m, n), np.float32)
        assert interrupted(lambda: tw.matmul(a, b, acc=acc, out=acc, threads=1), delay=0.05)
        print(acc.min() == acc.max() in (0, k))
    """
    assert run(INTERRUPTED + script) == "True\n"


@pytest.mark.skipif(
    platform.machine() not in ("x86_64", "aarch64"), reason="this CPU has other rounding modes"
)
def test_workers_take_the_floating_point_mode_of_each_call():
    script = """
        import ctypes, platform
        UPWARD = 0x800 if platform.machine() == "x86_64" else 0x400000
        a, b = np.random.default_rng(0).standard_normal((2, 700, 700), np.float32)
        results = []
        for mode in (0, UPWARD, 0):
            tw.matmul(a, b, threads=3)
            ctypes.CDLL(None).fesetround(mode)
            (result,) = {tw.matmul(a, b, threads=threads).tobytes() for threads in (1, 3, 3, 3)}
            results.append(result)
        print(results[0] == results[2] != results[1])
    """
    assert run(script) == "True\n"


@pytest.mark.slow
def test_workers_flush_subnormals_when_pytorch_does():
    pytest.importorskip("torch")
    script = """
        import torch
        a = np.full((1024, 1024), 1e-21, np.float32)
        print(tw.matmul(a[:300, :300], a[:300, :300], threads=2).all())
        torch.set_flush_denormal(True)
        print(tw.matmul(a, a, threads=2).view(np.int32).any())
    """
    assert run(script) == "True\nFalse\n"


NEW_THREADS = """
        a, b = operands("f32f32f32", 300, 300, 300)
        matrix, x = np.triu(a[:20, :20]), np.ones((4000, 1, 20, 16), np.float32)
        weights, kernel = tw.quantize_rhs(b), tw.sparse_kernel(matrix, runs=16, outer=1)
        os.sched_getaffinity = lambda _: range(2)
        def new_threads(**options):
            before = len(os.listdir("/proc/self/task"))
            for _ in range(2):
                tw.matmul(a, b, **options), tw.matmul(a, weights, **options), kernel(x)
            return len(os.listdir("/proc/self/task")) - before
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_omp_num_threads_limits_all_but_a_call_that_asks_for_more():
    script = "print(new_threads(), new_threads(threads=2))"
    assert run(f"{NEW_THREADS}        {script}", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="") == "0 1\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.skipif(host.thread_count() < 2, reason="this CPU has one core to give")
def test_threadpoolctl_limits_the_calls_in_its_block():
    script = """
        from threadpoolctl import threadpool_limits
        with threadpool_limits(1):
            print(new_threads())
        print(new_threads())
    """
    assert run(NEW_THREADS + script, OPENBLAS_NUM_THREADS="") == "0\n1\n"


def test_threads_keep_their_own_numbers_without_the_gil():
    python = os.environ.get("TILEWRIGHT_FREE_THREADED_PYTHON")
    if not python:
        pytest.skip("TILEWRIGHT_FREE_THREADED_PYTHON does not name a Python with no GIL and our dependencies")
    script = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        from products import operand
        from tilewright.ops import native_matmul
        start = threading.Barrier(4)
        def work(seed):
            # Calls that pack into scratch memory, that share the pool, and that are planned again and again.
            for m, k, turns, threads in ((24, 32, 30_000, 1), (150, 160, 500, 2), (9, 9, 300, None)):
                a, b = operand((m, k), np.float32, seed), operand((m, k), np.float32, seed + 4).T
                expected = reference(a, b)
                start.wait(60)
                for turn in range(turns):
                    if not (tw.matmul(a, b, threads=threads) == expected).all():
                        print("wrong", flush=True)
                        os._exit(0)
                    if threads is None and turn % 5 == seed:
                        native_matmul.forget_calls()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
        print(sys._is_gil_enabled())
    """
    folders = (Path(tw.__file__).parents[1], (ROOT / "tests"))
    assert run(script, python, PYTHONPATH=os.pathsep.join(map(str, folders)), PYTHON_GIL="0") == "False\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_threads_sleep():
    script = """
        before = set(os.listdir("/proc/self/task"))
        tw.matmul(*operands("f32f32f32", 300, 300, 300), threads=3)
        workers = set(os.listdir("/proc/self/task")) - before
        def states():
            return "".join(open(f"/proc/self/task/{each}/stat").read().split(") ")[1][0] for each in workers)
        while states() != "SS":
            time.sleep(0.01)
        print("asleep")
    """
    assert run(script) == "asleep\n"
