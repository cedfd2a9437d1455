"""`tilewright bench fused`."""

import pytest

from compiled import command
from tilewright.bench import fused
from tilewright.bench.contest import WrongResultError

pytestmark = pytest.mark.slow


def test_each_layer_is_checked_and_timed_beside_the_peers(capsys, monkeypatch):
    for module, _ in fused.PEERS.values():
        pytest.importorskip(module)
    monkeypatch.setattr(
        fused, "LAYERS", [(kind, 64, 32) for kind in (fused.GELU, fused.GATE, fused.RESIDUAL)]
    )
    status, out, _ = command(capsys, "bench", "fused", "--quick")
    header, *rows = out.splitlines()[1:]
    assert status == 0 and header.split()[2:6] == ["bare", "fused", *fused.PEERS]
    assert len(rows) == 3 and all(float(row.split()[-1]) > 0 for row in rows)


def test_a_wrong_result_is_not_timed(monkeypatch):
    layer = fused.Layer.random(fused.GELU, 8, 16, 8)
    monkeypatch.setitem(fused.PEERS, "zeros", ("numpy", lambda layer: [lambda: layer.out.fill(0)]))
    with pytest.raises(WrongResultError, match="zeros gave a wrong result for 8x16x8"):
        fused.row(layer, ["zeros"], 0.01)
