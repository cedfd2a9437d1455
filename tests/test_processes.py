"""Threads, forks, signals and memory. Each case has a process of its own, so that a hang is a failure."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import gc, os, signal, threading, time
import numpy as np
import tilewright as tw
from products import assert_same, host_products, operands, reference
"""


def run(script, **variables):
    finished = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(script)],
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
    assert len(objects[0]) > 8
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


@pytest.mark.slow
def test_ctrl_c_ends_a_product_that_would_take_hours():
    script = """
        m, n, k = 30_000, 1000, 10_000_000
        a, b = (np.broadcast_to(np.float32(1), each) for each in ((m, k), (k, n)))
        from tilewright import runtime
        def interrupt(prepare=runtime.prepare):
            def prepare_then_interrupt(*arguments, **options):
                threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
                runtime.prepare = prepare
                return prepare(*arguments, **options)
            runtime.builtins()
            runtime.prepare = prepare_then_interrupt
        interrupt()
        try:
            tw.matmul(a, b, threads=2)
        except KeyboardInterrupt:
            a, b = operands("f32f32f32", 300, 300, 300)
            assert_same(tw.matmul(a, b, threads=2), reference(a, b))
            print("interrupted")
    """
    assert run(script) == "interrupted\n"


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
