"""What the author of an attention tile is told when it cannot be built."""

from dataclasses import replace

import pytest

from tools.gen import generate
from tools.spec import specs
from tools.spec.model import Request, Shape, SpecError


def plan(types, *shapes):
    group = next(each for each in specs.tree().project("x86_64").groups if each.name == f"avx2_{types}")
    requests = tuple(Request("attention", Shape(*shape), "mine.yaml:5") for shape in shapes)
    (source,) = generate.tile_sources(replace(group, requests=requests))
    return source


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ((4, 12, 1), "12 rows are not whole vectors; use a multiple of 8"),
        ((3, 16, 1), "takes 4 keys or more"),
        ((8, 16, 1), "needs 19 registers"),
        ((4, 2, 4), "use a K0 of 1 for vectors along the rows, or of 8"),
        *((shape, "has 1, 2 or 4 rows") for shape in [(3, 4, 8), (4, 3, 8), (1, 2, 8)]),
    ],
)
def test_a_shape_that_misfits(shape, cause):
    with pytest.raises(SpecError, match=f"^mine.yaml:5: tiles: {Shape(*shape)}: .*{cause}"):
        plan("f32f32f32", shape)


def test_other_types_and_too_many_tiles():
    with pytest.raises(SpecError, match="use the types f32f32f32"):
        plan("f16f16f32", (4, 8, 1))
    shapes = [(keys, 8, 1) for keys in range(4, 11)]
    assert len(plan("f32f32f32", *shapes[:-1]).tiles) == 6
    with pytest.raises(SpecError, match="over 6 attention tiles"):
        plan("f32f32f32", *shapes)
