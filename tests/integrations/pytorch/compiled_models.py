"""Small PyTorch models, and a check of the backend against eager mode."""

import contextlib
import logging
import re
from collections import Counter

import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Model(nn.Module):
    """`forward(model, *inputs)`, on the parts that are given by name."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def batch_norm(channels, kind=nn.BatchNorm2d, **options):
    """With statistics that are far from doing nothing."""
    norm = kind(channels, **options)
    for tensor in norm.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 2)
    return norm


@contextlib.contextmanager
def logged():
    lines, log, handler = [], logging.getLogger("tilewright.torch"), logging.Handler()
    handler.emit = lambda record: lines.extend(record.getMessage().splitlines())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield lines
    finally:
        log.setLevel(logging.NOTSET)
        log.removeHandler(handler)


def listed(verb, lines):
    """The layers that the reports say were taken, or left."""
    found = (re.fullmatch(rf"  {verb} (\d+) × (.*)", line) for line in lines)
    return dict(sum((Counter({each[2]: int(each[1])}) for each in found if each), Counter()))


def compiled(model, dynamic=None, **options):
    return torch.compile(
        model, backend="tilewright", fullgraph=True, dynamic=dynamic, options=options or None
    )


def assert_same(actual, expected, tolerance=2e-5):
    """In values, types, shapes and the strides that matter."""
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
    for ours, theirs in zip(*map(torch.utils._pytree.tree_leaves, (actual, expected)), strict=True):
        axes = [axis for axis, size in enumerate(theirs.shape) if size > 1 and theirs.numel()]
        assert [ours.stride(axis) for axis in axes] == [theirs.stride(axis) for axis in axes]


def check(model, *inputs, took, left=None, tolerance=2e-5, dynamic=None):
    """Each side has its own inputs, which it may change."""
    torch.compiler.reset()
    ours, theirs = ([each.clone() for each in inputs] for _ in range(2))
    with torch.no_grad(), logged() as lines:
        assert_same(compiled(model, dynamic)(*ours), model(*theirs), tolerance)
    assert_same(ours, theirs, tolerance)
    assert (listed("took", lines), listed("left", lines)) == (took, left or {})
