"""What the build says of a format that is wrongly described."""

import pytest
import yaml

from tools.gen import weight_layout
from tools.spec.model import SpecError
from tools.spec.specs import Catalog

GOOD = {
    "code": 96,
    "block": 32,
    "fields": {"d": 2, "qs": 16},
    "parts": {"scale": {"type": "f16", "from": "d"}, "code": {"bits": 4, "from": "qs >> 4 * i & 15"}},
    "meaning": "scale * (code - 8)",
}
OWN = {
    "block": None,
    "fields": None,
    "quantize": True,
    "parts": {"scale": {"type": "bf16"}, "code": {"bits": 4}},
}
HUGE = {
    "block": 256,
    "fields": {"d": 2, "s": 8, "qs": 256},
    "parts": GOOD["parts"]
    | {"subscale": {"bits": 8, "every": 32, "from": "s[i]"}, "code": {"bits": 8, "from": "qs[i]"}},
    "meaning": "scale * (subscale - 999) * (code - 128)",
}


def moves(tmp_path, name="Mine", **changes):
    entry = {key: value for key, value in (GOOD | changes).items() if value is not None}
    (tmp_path / "types.yaml").write_text(yaml.safe_dump({"formats": {name: entry}}))
    return weight_layout.moves(Catalog([tmp_path]).formats[-1])


def code(snippet, **keys):
    return {"parts": GOOD["parts"] | {"code": {"bits": 4, "from": snippet, **keys}}}


def test_every_bit_moves_once(tmp_path):
    assert sum(move.mask.bit_count() for move in moves(tmp_path)) == 18 * 8


def test_whole_numbers_may_have_a_point(tmp_path):
    assert moves(tmp_path, block=32.0, fields={"d": 2.0, "qs": 16.0}) == moves(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "q4_k"}, "has the same name as Q4_K"),
        ({"name": "U4"}, "this name means something else"),
        (OWN, "writes TW4 for these bits"),
        (
            OWN | {"parts": OWN["parts"] | {"code": {"bits": 2}}, "meaning": "scale * (code - 2)"},
            "4 or 8 bits",
        ),
        (HUGE, "could overflow 32 bits"),
        ({"ggml": 12}, "has the same ggml as Q4_K"),
        ({"meaning": "scale * code * code"}, "meaning: no tile computes this"),
        ({"meaning": "scale * code + offset"}, "uses offset, which the format lacks"),
        ({"table": [1] * 16}, "does not use table"),
        ({"table": [1] * 8, "meaning": "scale * table[code]"}, "must have 16 values"),
        ({"meaning": "scale * (code - 200)"}, "from -128 to 127"),
        (code("qs >> 4 * i & 15", every=16), "each weight has a code"),
        (code(""), "a `from` in every part"),
        (code("qs[i] & 15"), r"code: from: where i is 16, qs\[i\] is no byte of a field"),
        (code("qs[i // 2]"), "bits 0 to 3 and no others, and gives 8"),
        (code("qs[i / 2] & 15"), "divided with //"),
        (code("qs[i // 0] & 15"), "by zero"),
        (code("qs[0] & 15 | qs[1] & 1"), "overlap"),
        (code("qs << 99999999999"), "it shifts by 99999999999"),
        (code("open('x')"), "means nothing here; use numbers and d, qs, i"),
        (code("qs[i]; }"), "not an expression"),
        (code("-" * 290 + "1"), "means nothing here"),
    ],
)
def test_a_fault_names_its_place(tmp_path, changes, message):
    with pytest.raises(SpecError, match=rf"types.yaml:\d+: formats\..*{message}"):
        moves(tmp_path, **changes)
