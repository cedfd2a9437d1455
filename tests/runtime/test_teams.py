"""Calls on borrowed threads: those of a mock, whose order is known, and PyTorch's."""

import ctypes
import sys
import threading

import numpy as np
import pytest
from test_processes import run

import tilewright as tw
from products import assert_same, operands, reference
from tilewright.runtime.native import Team

_BODY = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_PARALLEL_FOR = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3, _BODY, ctypes.c_void_p)
_COUNT = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.c_uint32))


class MockTeam:
    """Only its last thread ever works, unless it fails."""

    def __init__(self, size, fails=False):
        self.size, self.fails, self.asked = size, fails, []
        self._callbacks = {"count_threads": _COUNT(self._count), "parallel_for": _PARALLEL_FOR(self._run)}
        addresses = {name: ctypes.cast(each, ctypes.c_void_p).value for name, each in self._callbacks.items()}
        self.team = Team.of("team", addresses | {"has_started": 0, "is_lost": 0})

    def _count(self, place):
        place[0] = self.size
        return 0

    def _run(self, begin, end, grain, body, context):
        self.asked.append(end - begin)
        if not self.fails:
            thread = threading.Thread(target=body, args=(end - 1, end, context))
            thread.start()
            thread.join()
        return self.fails


@pytest.mark.parametrize("fails", [False, True])
def test_each_call_asks_the_team_for_its_size(fails):
    a, b = operands("f32f32f32", 300, 300, 300)
    mock = MockTeam(0, fails)
    for mock.size in (3, 1, 2):
        assert_same(tw.matmul(a, b, threads=mock.team), reference(a, b))
    assert mock.asked == [3, 2]


def test_a_call_that_python_converts_stays_on_the_team():
    a, b = operands("f32f32f32", 300, 300, 300)
    mock = MockTeam(2)
    assert_same(
        tw.matmul(a.astype(np.dtype(np.float32).newbyteorder()), b, threads=mock.team), reference(a, b)
    )
    assert mock.asked == [2]


ON_PYTORCHS_THREADS = """
    import ctypes, torch
    from concurrent.futures import ThreadPoolExecutor
    from tilewright.runtime import pytorch_threads

    team, normal = pytorch_threads.team(), np.random.default_rng(0).standard_normal
    shapes = (400, 400), (1, 40, 40, 32), (3, 3, 32, 32), (8, 128, 32)
    a, x, w, q = (normal(shape, np.float32) for shape in shapes)
    weights = tw.quantize_rhs(a, bits=8)
    calls = (
        lambda threads: tw.matmul(a, a, threads=threads),
        lambda threads: tw.matmul(a, weights, threads=threads),
        lambda threads: tw.conv2d(x, w, threads=threads),
        lambda threads: tw.attention(q, q, q, threads=threads),
    )
    def results(threads):
        return [call(threads).tobytes() for call in calls]
    def tasks():
        return set(os.listdir("/proc/self/task"))
    def ticks(task):
        return sum(map(int, open(f"/proc/self/task/{task}/stat").read().rpartition(")")[2].split()[11:13]))
    def in_a_child(check):
        if os.fork() == 0:
            signal.alarm(100)
            os._exit(0 if check() else 1)
        return os.wait()[1] == 0

    torch.set_num_threads(1)
    expected, at_first = results(1), tasks()
    print("one thread", results(team) == expected and tasks() == at_first)
    def starts_threads():
        torch.set_num_threads(2)
        before = tasks()
        return results(team) == expected and len(tasks() - before) == 1
    print("forked before any thread", in_a_child(starts_threads))

    torch.set_num_threads(3)
    before = tasks()
    torch.ones(1 << 20).sum()
    workers = tasks() - before
    for call in calls:
        # They do not spin, so the time that they take is work.
        goals = {task: ticks(task) + 3 for task in workers}
        def have_worked():
            call(team)
            return all(ticks(task) > goal for task, goal in goals.items())
        print("shared", any(have_worked() for _ in range(5000)))
    print("none of ours", len(workers) == 2 and results(team) == expected and tasks() == before | workers)
    print("forked after threads", in_a_child(lambda: results(team) == expected))

    nested, body = [], ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
    ctypes.CDLL(torch._C.__file__).torch_parallel_for(
        *map(ctypes.c_int64, (0, 3, 1)), body(lambda *_: nested.append(results(team))), None
    )
    print("nested", nested == [expected] * 3)
    with ThreadPoolExecutor(3) as callers:
        print("many callers", list(callers.map(results, [team] * 12)) == [expected] * 12)

    tiny = np.full((800, 800), 1e-21, np.float32)
    if torch.set_flush_denormal(True):
        assert not tw.matmul(tiny, tiny, threads=team).view(np.int32).any()
        torch.set_flush_denormal(False)
    print("their mode is restored", torch.from_numpy(tiny).square().numpy().all())
    print("as on our pool", results(3) == expected)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_pytorchs_threads_do_the_work():
    pytest.importorskip("torch")
    lines = run(ON_PYTORCHS_THREADS, OMP_WAIT_POLICY="passive").splitlines()
    assert len(lines) == 12 and [line for line in lines if not line.endswith(" True")] == []
