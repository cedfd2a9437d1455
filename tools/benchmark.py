"""Times the build in copies of the checkout."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from tilewright.bench.latency import cold_and_cached
from tilewright.library import Library
from tilewright.ops.dense.tile_speed import OP

from .engine.options import Options
from .errors import BuildError
from .gen import generate
from .paths import ROOT
from .spec.model import Group, Project, Request


def _copy(folder: Path) -> Path:
    for name in ("arch", "embed", "templates", "tools", "ukernels"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("data", "__pycache__"))
    for name in ("SConstruct", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    return folder


def _build(tree: Path, *words: str) -> float:
    environment = os.environ | {"SCONSFLAGS": "", "PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    subprocess.check_call([sys.executable, "-m", "SCons", "-s", *words], cwd=tree, env=environment)
    return time.perf_counter() - start


def _planned(group: Group) -> int:
    """How many tiles a group has, with those derived from the listed ones."""
    return sum(len(source.tiles) for source in generate.tile_sources(group))


def _tenfold(project: Project, folder: Path) -> None:
    """Specs for ten times as many tiles: more shapes and, once no more fit, copies of the set."""
    (folder / "arch" / project.arch).mkdir(parents=True)
    documents = []
    for group in project.groups:
        common = {"arch": project.arch, "types": group.product.name}
        has_op = any(request.op == OP for request in group.requests)
        shapes = list(generate.legal_shapes(group, OP)) if has_op else []
        listed = [request.shape for request in group.requests]
        # Those most like the listed ones, so that the work grows with their number.
        size = sum(shape.m * shape.n for shape in listed) / len(listed)
        shapes = sorted(set(shapes) - set(listed), key=lambda shape: (abs(shape.m * shape.n - size), shape))
        added = shapes[: 9 * len(listed)]
        if added:
            documents.append({**common, "op": OP, "isa": group.isa.name, "tiles": list(map(str, added))})
        more = (*group.requests, *(Request(OP, shape, "") for shape in added))
        once, grown = (_planned(each) for each in (group, replace(group, requests=more)))
        for number in range(10 - grown // once):
            name = f"{group.isa.name}_copy{number}"
            text = (ROOT / group.isa.origin).read_text()
            (folder / "arch" / project.arch / f"{name}.yaml").write_text(text)
            documents += [
                {**common, "op": each.op, "isa": name, "tiles": str(each.shape)} for each in group.requests
            ]
    (folder / "more.yaml").write_text("\n---\n".join(map(json.dumps, documents)))


def _growth(tree: Path, options: Options) -> None:
    (arch,), types = options.architectures, ",".join(options.types)
    _tenfold(options.catalog.project(arch, options.types), tree / "more")
    sizes = {tree / "once": "", tree / "tenfold": "more"}
    built = [_build(tree, f"types={types}", f"out={out}", f"specs={specs}") for out, specs in sizes.items()]
    turns = [[cold_and_cached("float32", TILEWRIGHT_LIBRARY=str(out))[0] for out in sizes] for _ in range(3)]
    calls = map(min, *turns)
    few, many = (len(Library(out / arch).tiles) for out in sizes)
    print(f"{arch}, {types or 'all types'}: from {few} tiles to {many}, {many / few:.1f}×")
    for name, (before, after) in {"clean build": built, "first call": calls}.items():
        print(f"  {name:32} {before:6.2f} s to {after:6.2f} s, {after / before:.1f}×")


def _report(name: str, seconds: float) -> None:
    print(f"  {name:32} {seconds:6.2f} s", flush=True)


def _edits(tree: Path) -> None:
    cache = f"cache={tree.parent}/cache"
    print(f"scons arch=x86_64, {os.cpu_count()} jobs")
    _report("clean", _build(tree, "arch=x86_64", cache))
    _report("nothing to do", min(_build(tree, "arch=x86_64") for _ in range(3)))
    spec = "{op: mmt4d, arch: x86_64, isa: avx2, types: f32f32f32, tiles: 5x16x1}"
    (tree / "ukernels/x86_64/new.yaml").write_text(spec)
    _report("one new shape", _build(tree, "arch=x86_64"))
    _report("a fresh checkout, a warm cache", _build(_copy(tree.with_name("second")), "arch=x86_64", cache))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    parts = "edits: a clean build and three later ones; growth: ten times as many tiles for this machine"
    parser.add_argument("part", choices=["edits", "growth"], help=parts)
    parser.add_argument("--types", default="", help="for growth, a comma list of products (default: all)")
    arguments = parser.parse_args()
    if arguments.types and "f32f32f32" not in arguments.types.lower():
        parser.error("--types must include f32f32f32, whose first call is timed")
    with tempfile.TemporaryDirectory() as scratch:
        tree = _copy(Path(scratch, "first"))
        if arguments.part == "edits":
            _edits(tree)
        else:
            _growth(tree, Options({"types": arguments.types}))


if __name__ == "__main__":
    try:
        main()
    except (BuildError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
