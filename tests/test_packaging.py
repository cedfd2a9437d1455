"""Each way to install gives a package that works outside the checkout, with no compiler."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from cache_servers import free_port
from checkouts import ROOT, Checkout, environment
from tools.spec import specs

pytestmark = pytest.mark.slow

# Every architecture gets built once, for the wheel. One is enough for the other ways.
CUT_DOWN = "types=f32f32f32"
HOST_ONLY = f"{CUT_DOWN} arch="
SPEC = "op: mmt4d\narch: x86_64\nisa: avx2\ntypes: f32f32f32\ntiles: [3x24x1, 6x16x1]\n"
OWN_TILE = "tw_mmt4d_tile_f32f32f32_3x24x1_x86_64_avx2"
USE = """
import sys
for name in ("ziglang", "SCons", "jinja2", "yaml", "jsonschema_rs", "tools"):
    sys.modules[name] = None
import numpy as np, tilewright as tw
a = np.arange(35 * 35, dtype="f").reshape(35, 35) % 7
assert (tw.matmul(a, a) == a @ a).all()
assert tw.bitcode()[:2] == b"BC"
print(tw.__file__)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return Checkout(tmp_path_factory.mktemp("packaging") / "source")


def run(*command, folder, with_errors=False, **settings):
    finished = subprocess.run(
        command, cwd=folder, env=environment(**settings), capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout[-2000:] + finished.stderr[-2000:]
    return finished.stdout + (finished.stderr if with_errors else "")


def flags(source, words):
    return f"{source.environment()['SCONSFLAGS']} {words}"


def install(source, folder, *what):
    """In a new environment that borrows this one's dependencies, so that nothing is downloaded."""
    venv.create(folder / "venv", symlinks=True)
    python = folder / "venv/bin/python"
    (packages,) = folder.glob("venv/lib/python*/site-packages")
    # Its .pth files are not read, so a Tilewright that is installed there for development stays out.
    (packages / "zz_borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [
        python,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--no-cache-dir",
    ]
    run(
        *pip,
        "--ignore-installed",
        "--no-compile",
        *what,
        folder=source.folder,
        SCONSFLAGS=flags(source, HOST_ONLY),
    )


def bare(folder):
    """The settings of a user who has nothing but the environment in this folder."""
    return {"PATH": str(folder / "venv/bin"), "TILEWRIGHT_CACHE_DIR": str(folder / "cache")}


def use(folder):
    assert "tw_mmt4d_tile_f32f32f32" in run("tilewright", "tiles", "--json", folder=folder, **bare(folder))
    return Path(run("python", "-c", USE, folder=folder, **bare(folder)).strip())


def install_and_use(source, folder, *what):
    install(source, folder, *what)
    return use(folder)


def build(source, kind, folder):
    command = [sys.executable, "-m", "build", "--no-isolation", f"--{kind}", "--outdir", folder / "dist"]
    run(*command, folder=source.folder, SCONSFLAGS=flags(source, CUT_DOWN))
    (made,) = (folder / "dist").iterdir()
    return made


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    source.write("embed/tilewright/data/.x86_64/new/left_by_a_killed_build", "")
    return build(source, "wheel", tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def installed(source, wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    install(source, folder, wheel)
    return folder


def test_a_wheel_carries_every_architecture(wheel, installed):
    names = zipfile.ZipFile(wheel).namelist()
    for arch, facts in specs.tree().architectures.items():
        for library in (arch, *(f"{arch}-{abi}" for abi in list(facts["abis"])[1:])):
            assert {f"tilewright/data/{library}/{name}" for name in ("manifest.json", "ukernels.bc")} <= set(
                names
            )
    assert wheel.name.endswith("-py3-none-any.whl")
    entry_points = zipfile.ZipFile(wheel).read(next(name for name in names if "entry_points.txt" in name))
    assert b"[torch_dynamo_backends]\ntilewright = tilewright.torch:backend" in entry_points
    assert all(name.startswith("tilewright") and "/." not in name for name in names)
    assert not [name for name in names if name.endswith(".pyc")]
    assert installed in use(installed).parents


def steps(printed, verb):
    return set(re.findall(rf"^{verb} +//arch/x86_64:(\S+)", printed, re.M))


def test_a_kernel_author_needs_only_the_wheel(source, installed, tmp_path):
    def files():
        paths = (path for path in (installed / "venv").rglob("*") if "__pycache__" not in path.parts)
        return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}

    def command(*words, **settings):
        return run(*words, folder=home, with_errors=True, **bare(installed), **settings)

    before, home = files(), tmp_path / "my work"
    for name in ("SConstruct", "tools/__init__.py", "site_scons/site_init.py", "yaml.py"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("raise SystemExit('a stray file was run')")
    (home / "mine").mkdir()
    (home / "mine/wide.yaml").write_text(SPEC)
    words, note = ("arch=x86_64", CUT_DOWN, "specs=mine"), "wide.yaml:5: note:"

    first, again = (command("tilewright-build", *words) for _ in range(2))
    assert "avx2_f32f32f32" in steps(first, "compile") and "sse2_f32f32f32" in steps(first, "cached")
    assert steps(again, "compile") == steps(again, "cached") == set()
    for printed in (first, again):
        assert note in printed and "scons" not in printed.replace(str(tmp_path), "")
        assert f"export TILEWRIGHT_LIBRARY='{home}/tilewright-out'" in printed

    listed = command("tilewright", "tiles", TILEWRIGHT_LIBRARY="tilewright-out")
    assert OWN_TILE in listed and "_arm_64_neon" in listed and OWN_TILE not in command("tilewright", "tiles")
    source.python("-m", "SCons", *words[:2], f"specs={home / 'mine'}", f"out={tmp_path / 'checkout'}")
    for name in ("ukernels.bc", "manifest.json"):
        assert (home / "tilewright-out/x86_64" / name).read_bytes() == (
            tmp_path / "checkout/x86_64" / name
        ).read_bytes()

    assert "mine/wide.yaml" in command("tilewright-build", "deps", "//arch/x86_64:avx2", *words)
    url = f"http://me:s3cret@127.0.0.1:{free_port()}"
    checked = command("tilewright-build", "check", "mine/wide.yaml", "--brief", f"cache={url}")
    assert OWN_TILE in checked and note in checked
    assert checked.count("tilewright-build: warning: cache=") == 1 and "s3cret" not in checked
    assert files() == before


def test_without_its_extra_the_build_says_what_to_install(installed):
    lacking = "import sys, tilewright_build; sys.modules['SCons'] = None; print(tilewright_build.main())"
    printed = run("python", "-c", lacking, folder=installed, with_errors=True, **bare(installed))
    assert printed == "2\ntilewright-build: SCons is missing; run pip install 'tilewright[build]'\n"


def test_pip_installs_the_checkout(source, tmp_path):
    assert tmp_path in install_and_use(source, tmp_path, ".").parents


def test_an_editable_install_uses_the_checkout(source, tmp_path):
    assert install_and_use(source, tmp_path, "-e", ".") == source / "embed/tilewright/__init__.py"
    assert f"{source.folder}\n" in run("tilewright-build", "-h", folder=tmp_path, **bare(tmp_path))
    assert not list(tmp_path.glob("venv/lib/*/site-packages/tilewright_build"))


def test_an_sdist_has_the_sources_and_nothing_built(source, tmp_path):
    source.write("build/x86_64/old.bc", "")
    source.write("embed/tilewright/data/x86_64/old.bc", "")
    sdist = build(source, "sdist", tmp_path)
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".bc")]
    assert tmp_path in install_and_use(source, tmp_path, sdist).parents


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_pip_installs_from_a_git_url(source, tmp_path):
    repository = Checkout(tmp_path / "repository")
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        run(*git, *words, folder=repository.folder)
    assert tmp_path / "venv" in install_and_use(source, tmp_path, f"git+{repository.folder.as_uri()}").parents


def test_the_build_needs_none_of_the_packages_dependencies():
    """pip's isolated build does not have them."""
    blocked = "import sys; sys.modules.update(numpy=None, tilewright=None, elftools=None)"
    run(sys.executable, "-c", f"{blocked}; import tools.engine.rules", folder=ROOT)
