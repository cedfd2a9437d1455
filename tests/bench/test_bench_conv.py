"""`tilewright bench conv`."""

import numpy as np
import pytest

from compiled import command
from tilewright.bench import conv, conv_peers
from tilewright.bench.contest import WrongResultError
from tilewright.bench.conv_peers import Layer, Way, Work


def test_the_layers_are_those_of_resnet_50():
    assert len(conv.LAYERS) == 23 and sum(layer.taps == 3 for layer in conv.LAYERS) == 7


@pytest.mark.slow
def test_every_way_of_every_peer_is_checked_and_timed(capsys, monkeypatch):
    for module in ("torch", "onnxruntime", "ai_edge_litert"):
        pytest.importorskip(module)
    monkeypatch.setattr(conv, "LAYERS", [Layer(20, 3, 32, 7, 2), Layer(9, 64, 32, 3)])
    status, out, _ = command(capsys, "bench", "conv", "--seconds", "0.001")
    header, *rows, mean = out.splitlines()
    assert status == 0 and header.split()[3:] == [*conv_peers.installed(), "ratio"]
    assert len(rows) == 2 and mean.startswith("geometric mean")


def test_a_wrong_result_is_not_timed():
    work = Work(Layer(5, 4, 4, 3), threads=1)
    with pytest.raises(WrongResultError, match="zeros gave a wrong result"):
        conv.race(work, {"zeros": lambda work: [Way(lambda: np.zeros_like(work.output()))]}, 0.001)
