"""What the planners of padded tiles refuse."""

import dataclasses

import pytest

from tools.gen import generate
from tools.spec import specs
from tools.spec.model import Request, Shape, SpecError

GROUPS = {group.name: group for group in specs.tree().project("et_soc1").groups}


@pytest.mark.parametrize(
    ("isa", "op", "shape", "cause"),
    [
        ("packed", "padded", (2, 12, 1), "12 is not a multiple of this atom's 8 lanes; use 8 or 16"),
        ("packed", "padded", (6, 32, 1), "needs 34 registers, and packed has 32"),
        ("packed", "padded", (1, 8, 65), "K0 at most 64"),
        ("packed", "mmt4d", (2, 16, 1), "has no mmt4d tiles for f32f32f32; use padded"),
        ("tensor", "padded", (16, 32, 16), "use 16x16x16, or fewer rows"),
    ],
)
def test_a_tile_that_does_not_fit_is_refused(isa, op, shape, cause):
    group = dataclasses.replace(
        GROUPS[f"{isa}_f32f32f32"], requests=(Request(op, Shape(*shape), "my.yaml:3"),)
    )
    with pytest.raises(SpecError, match=f"^my.yaml:3: .*{cause}"):
        list(generate.tile_sources(group))
