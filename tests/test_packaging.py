"""Each way to install gives a package that works outside the checkout, with no compiler."""

import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from checkouts import ROOT, Checkout, environment
from tools.spec import specs

pytestmark = pytest.mark.slow

# Every architecture gets built once, for the wheel. One is enough for the other ways.
CUT_DOWN = "types=f32f32f32"
HOST_ONLY = f"{CUT_DOWN} arch="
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


def run(*command, folder, **settings):
    finished = subprocess.run(
        command, cwd=folder, env=environment(**settings), capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout[-2000:] + finished.stderr[-2000:]
    return finished.stdout


def flags(source, words):
    return f"{source.environment()['SCONSFLAGS']} {words}"


def install_and_use(source, folder, *what):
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
    bare = {"PATH": str(folder / "venv/bin"), "TILEWRIGHT_CACHE_DIR": str(folder / "cache")}
    assert "tw_mmt4d_tile_f32f32f32" in run("tilewright", "tiles", "--json", folder=folder, **bare)
    return Path(run(python, "-c", USE, folder=folder, **bare).strip())


def build(source, kind, folder):
    command = [sys.executable, "-m", "build", "--no-isolation", f"--{kind}", "--outdir", folder / "dist"]
    run(*command, folder=source.folder, SCONSFLAGS=flags(source, CUT_DOWN))
    (made,) = (folder / "dist").iterdir()
    return made


def test_a_wheel_carries_every_architecture(source, tmp_path):
    source.write("embed/tilewright/data/.x86_64/new/left_by_a_killed_build", "")
    wheel = build(source, "wheel", tmp_path)
    names = zipfile.ZipFile(wheel).namelist()
    for arch, facts in specs.architectures().items():
        for library in (arch, *(f"{arch}-{abi}" for abi in list(facts["abis"])[1:])):
            assert {f"tilewright/data/{library}/{name}" for name in ("manifest.json", "ukernels.bc")} <= set(
                names
            )
    assert wheel.name.endswith("-py3-none-any.whl")
    entry_points = zipfile.ZipFile(wheel).read(next(name for name in names if "entry_points.txt" in name))
    assert b"[torch_dynamo_backends]\ntilewright = tilewright.torch:backend" in entry_points
    assert all(name.startswith("tilewright") and "/." not in name for name in names)
    assert tmp_path in install_and_use(source, tmp_path, wheel).parents


def test_pip_installs_the_checkout(source, tmp_path):
    assert tmp_path in install_and_use(source, tmp_path, ".").parents


def test_an_editable_install_uses_the_checkout(source, tmp_path):
    assert install_and_use(source, tmp_path, "-e", ".") == source / "embed/tilewright/__init__.py"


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
