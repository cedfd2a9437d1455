"""Says what was taken from a graph, and what was left."""

import logging
import sys
from collections import Counter
from dataclasses import dataclass, field

from .matching import NEEDS_GRADIENTS

_log = logging.getLogger("tilewright.torch")


@dataclass
class Report:
    taken: Counter[str] = field(default_factory=Counter)
    # Layers, by their operation and the reason.
    left: Counter[tuple[str, str]] = field(default_factory=Counter)
    others: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        lines = [f"tilewright took {self.taken.total()} of {self.taken.total() + self.left.total()} layers"]
        lines += [f"  took {count} × {layer}" for layer, count in self.taken.items()]
        lines += [f"  left {count} × {name}: {reason}" for (name, reason), count in self.left.items()]
        if self.others:
            lines.append(
                "  PyTorch also runs " + ", ".join(f"{n} × {name}" for name, n in self.others.most_common())
            )
        return "\n".join(lines)

    def publish(self, is_printed: bool) -> None:
        _log.info("%s", self)
        if is_printed:
            print(self, file=sys.stderr)
        if not self.taken and any(reason == NEEDS_GRADIENTS for _, reason in self.left):
            _log.warning(
                "tilewright took no layer, because gradients are on. "
                "For inference, call the model under torch.no_grad() or torch.inference_mode()."
            )
