"""An epilogue as an operator takes it: text such as "add:tensor,clamp:0.0:6.0", and a list of tensors."""

from collections.abc import Sequence
from typing import Any

Step = tuple[Any, ...]
_TENSOR = "tensor"


def as_text(steps: Sequence[Step]) -> tuple[str, list[Any]]:
    """With the operands that are not numbers."""
    words = (
        ":".join([name, *(repr(each) if isinstance(each, float) else _TENSOR for each in operands)])
        for name, *operands in steps
    )
    return ",".join(words), [each for step in steps for each in step[1:] if not isinstance(each, float)]


class Steps:
    def __init__(self, text: str) -> None:
        steps = [step.split(":") for step in text.split(",") if step]
        # The kernels' own clamp, which comes before their list, is quicker than a listed one.
        self.clamp = None
        if steps and steps[0][0] == "clamp" and len(steps[0]) == 3:
            self.clamp = tuple(map(float, steps.pop(0)[1:]))
        self.listed: Sequence[Step] = tuple(
            (name, *(None if word == _TENSOR else float(word) for word in words)) for name, *words in steps
        )
        self._open = [place for place, step in enumerate(self.listed) if None in step]
        if any(len(self.listed[place]) != 2 for place in self._open):
            raise ValueError(f"in {text!r}, only a step with one operand may take a tensor")

    def check(self, tensors: Sequence[Any]) -> None:
        if len(tensors) != len(self._open):
            raise ValueError(f"the steps take {len(self._open)} tensors, not {len(tensors)}")

    def on(self, tensors: Sequence[Any]) -> list[Step]:
        steps = list(self.listed)
        for place, tensor in zip(self._open, tensors, strict=True):
            steps[place] = steps[place][0], tensor
        return steps
