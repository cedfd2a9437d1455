"""The disk cache of compiled code: whatever is wrong with an entry, it is a miss."""

import errno
import os
import pwd
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
from tilewright.cli import main
from tilewright.compiler import cache, jit
from tilewright.ops import tuning

IR = "define i32 @answer() {\n  ret i32 42\n}\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiles(target=None):
    """Whether asking for the code had to compile it."""
    asked = []
    code = jit.compiled("answer", lambda: asked.append(True) or IR, target or tw.Target.host())
    assert b"answer" in code
    return bool(asked)


def test_code_is_compiled_once(folder):
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:]],
)
def test_a_damaged_entry_is_compiled_again_and_replaced(folder, damage):
    compiles()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_another_cpu_or_version_has_entries_of_its_own(folder, monkeypatch):
    assert compiles(tw.Target("x86_64", cpu="haswell"))
    assert compiles(tw.Target("x86_64", cpu="znver4"))
    monkeypatch.setattr(jit, "_compiler_identity", lambda: b"another version")
    assert compiles(tw.Target("x86_64", cpu="haswell"))


def test_a_short_entry_needs_little_memory(folder):
    cache.store("short", b"code")
    tracemalloc.start()
    code = cache.load("short")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert code == b"code" and peak < 4 << 20


def test_an_entry_under_another_name_is_a_miss(folder):
    cache.store("first", b"code")
    (folder / "first.code").rename(folder / "second.code")
    assert cache.load("second") is None


@pytest.mark.parametrize("mode", [0o770, 0o707])
@pytest.mark.parametrize("name", ["", "key.code"])
def test_nothing_is_loaded_that_others_could_have_written(folder, name, mode):
    cache.store("key", b"code")
    assert cache.load("key") == b"code"
    (folder / name).chmod(mode)
    assert cache.load("key") is None


def test_nothing_is_loaded_from_another_users_folder(folder, monkeypatch):
    cache.store("key", b"code")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert cache.load("key") is None


@pytest.mark.parametrize("mode", [0o775, 0o777, 0o1777])
def test_a_shared_folder_gets_a_private_one_inside(folder, mode):
    folder.mkdir()
    folder.chmod(mode)
    assert [compiles(), compiles()] == [True, False]
    (inner,) = folder.iterdir()
    assert inner.stat().st_mode & 0o777 == 0o700
    assert tuning.default_path() == folder / "tuning.json"


@pytest.mark.parametrize("planted", ["open folder", "link", "dangling link", "file"])
def test_a_private_folder_whose_name_is_taken(folder, tmp_path, planted):
    cache.store("key", b"planted")
    bait = folder.rename(tmp_path / "bait")
    folder.mkdir()
    folder.chmod(0o775)
    name = folder / f"tilewright-{os.geteuid()}"
    if planted == "open folder":
        bait = bait.rename(name)
        bait.chmod(0o777)
    elif planted == "file":
        name.touch()
    else:
        name.symlink_to(bait if planted == "link" else tmp_path / "nothing")
    assert cache.load("key") is None
    assert [compiles(), compiles()] == [True, False]
    assert len(list(folder.iterdir())) == 2
    assert [path.name for path in bait.iterdir()] == ["key.code"]


def test_a_file_system_with_no_private_folders_is_not_littered(folder, monkeypatch):
    monkeypatch.setattr(cache, "is_private", lambda _: False)
    assert [compiles(), compiles()] == [True, True]
    assert len(list(folder.rglob("*"))) == 1


@pytest.fixture
def homeless(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "TILEWRIGHT_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_a_user_with_no_home_has_a_temporary_cache(homeless, tmp_path):
    assert [compiles(), compiles()] == [True, False]
    (own,) = tmp_path.iterdir()
    assert tuning.default_path() == own / "tuning.json"
    assert main(["explain", "8x8x8"]) == 0


def test_a_user_who_can_write_nowhere_can_multiply(homeless, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    a = np.arange(77.0, dtype=np.float32).reshape(7, 11)
    np.testing.assert_array_equal(tw.matmul(a, a.T), a @ a.T)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_costs_only_time(folder, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", refuse)
    assert [compiles(), compiles()] == [True, True]
    assert not list(folder.iterdir())


def test_a_file_in_place_of_the_folder(folder):
    folder.touch()
    assert [compiles(), compiles()] == [True, True]


def test_readers_never_see_part_of_an_entry(folder):
    versions = [bytes([number]) * 200_000 for number in range(8)]

    def churn(code):
        for _ in range(10):
            cache.store("key", code)
            assert cache.load("key") in versions

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(churn, versions))


def test_the_entries_used_longest_ago_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 3500)
    for age, key in enumerate("abc"):
        cache.store(key, bytes(1000))
        os.utime(folder / f"{key}.code", (age, age))
    cache.load("a")
    cache.store("d", bytes(1000))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d"]


@pytest.mark.parametrize(
    ("name", "matters"),
    [
        ("bench/chart.py", False),
        ("ops/sparse/writer.py", True),
        ("support/llvm.py", True),
        ("new/a.py", True),
    ],
)
def test_only_a_file_that_can_change_the_code_empties_the_cache(name, matters, tmp_path, monkeypatch):
    monkeypatch.setattr(jit.files, "PACKAGE", tmp_path)
    (tmp_path / name).parent.mkdir(parents=True)
    identities = set()
    for text in ("before", "after"):
        (tmp_path / name).write_text(text)
        identities.add(jit._compiler_identity.__wrapped__())
    assert len(identities) == (2 if matters else 1)
