"""No shared file knows an operation's name. test_tutorials.py adds one as new files."""

import ast
import re

import pytest

from checkouts import ROOT
from tools.spec import documents

NAMES = set(documents.operations())
OWN_FOLDERS = ["tools/gen/ops", "tools/harness/ops", "templates/ops"]
OWN_FOLDERS += ["embed/tilewright/ops/dense", "embed/tilewright/ops/quantized"]
# It tells packed weights from quantised ones, which are kinds of object and not of tile.
OWN_FOLDERS += ["embed/tilewright/ops/weight_files.py"]
# These list the public names and the benchmark suites, some of which are called after an operation.
OWN_FOLDERS += ["embed/tilewright/__init__.py", "embed/tilewright/cli/bench.py"]
# This asks whether a user's MLIR is a linalg.mmt4d, and says nothing of tiles.
LINALG = {("is_mmt4d", "interface"), ("is_mmt4d", "self")}


def _names_in(nodes):
    return NAMES & {each.value for node in nodes for each in ast.walk(node) if isinstance(each, ast.Constant)}


def _tests_a_name(node):
    """To ask the library for one operation's tiles is to use it, and is no such test."""
    if isinstance(node, ast.Compare):
        sides = [node.left, *node.comparators]
        return _names_in(
            side for side in sides if isinstance(side, ast.Constant | ast.Tuple | ast.List | ast.Set)
        )
    if isinstance(node, ast.MatchValue):
        return _names_in([node.value])
    if isinstance(node, ast.Dict):
        return len(_names_in(filter(None, node.keys))) > 1
    if not isinstance(node, ast.Attribute):
        return False
    # Such as library.quantized and kernel.is_dot.
    owner = ast.unparse(node.value).lower()
    if node.attr in NAMES:
        return re.search("library|project|catalog", owner)
    return node.attr.removeprefix("is_") in NAMES and (node.attr, owner) not in LINALG


def lines_that_test_a_name(text, suffix):
    if suffix == ".py":
        return [node.lineno for node in ast.walk(ast.parse(text)) if _tests_a_name(node)]
    names = "|".join(NAMES)
    pattern = re.compile(rf"""\.op *(==|!=|in |not )|(==|!=) *["']({names})["']|\bis_({names})\b""")
    return [number for number, line in enumerate(text.splitlines(), 1) if pattern.search(line)]


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        ("tile.op == 'dot'", ".py"),
        ("op not in ('mmt4d', 'other')", ".py"),
        ("{'mmt4d': packed, 'dot': blocked}", ".py"),
        ("kernel.is_dot", ".py"),
        ("project.quantized", ".py"),
        ('{% if tile.op == "mmt4d" %}', ".j2"),
    ],
)
def test_the_scan_finds_each_way_to_test_a_name(text, suffix):
    assert lines_that_test_a_name(text, suffix) == [1]


def test_no_shared_file_tests_the_name_of_an_operation():
    files = [*ROOT.glob("tools/**/*.py"), *ROOT.glob("embed/**/*.py"), *ROOT.glob("templates/**/*.j2")]
    shared = [path for path in files if not any(path.is_relative_to(ROOT / own) for own in OWN_FOLDERS)]
    assert len(shared) > 100
    found = [
        f"{path.relative_to(ROOT)}:{line}"
        for path in shared
        for line in lines_that_test_a_name(path.read_text(), path.suffix)
    ]
    assert found == []
