"""`tilewright bench depthwise`."""

import pytest

from compiled import command
from tilewright.bench import conv, depthwise, depthwise_int8
from tilewright.bench.contest import WrongResultError
from tilewright.bench.conv_peers import Way

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("element", ["f32", "s8"])
def test_a_layer_is_checked_and_timed_beside_the_peers(capsys, element):
    for module in "torch", "onnxruntime", "ai_edge_litert":
        pytest.importorskip(module)
    options = "--type", element, "--only", "14x14x576 3x3/2", "--seconds", "0"
    status, out, _ = command(capsys, "bench", "depthwise", *options)
    header, row, _ = out.splitlines()
    assert status == 0 and header.split()[2:6] == ["Tilewright", *depthwise_int8.PEERS]
    assert float(row.split()[-1]) > 0


def test_a_result_that_is_two_codes_off_is_not_timed():
    work = depthwise_int8.QuantizedWork(depthwise.LAYERS[-1], 1)
    (way,) = depthwise_int8.ours(work)
    result = way.run().astype(int)
    assert work.agrees(Way(lambda: result)) and len(set(result.flat)) == 256
    result[0, 3, 3, 500] += 2 if result[0, 3, 3, 500] < 0 else -2
    with pytest.raises(WrongResultError, match="spoilt gave a wrong result"):
        conv.race(work, {"spoilt": lambda _: [Way(lambda: result)]}, 0)
