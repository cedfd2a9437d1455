"""The `options` of `torch.compile`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Options:
    # None keeps the weights as they are.
    bits: int | None = None
    block: int = 32
    activations: str = "s8"
    report: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        names = [field.name for field in fields(cls)]
        for name in given:
            if name not in names:
                raise ValueError(f"tilewright has no option {name!r}; it has {', '.join(names)}")
        options = cls(**given)
        bits, block = options.bits, options.block
        if bits is not None and (type(bits) is not int or bits not in (4, 8)):
            raise ValueError(f"bits must be 8, 4 or None, not {bits!r:.40}")
        if type(block) is not int or not 0 < block <= 1 << 30 or block % 32:
            raise ValueError(f"block must be a multiple of 32, up to 2**30, not {block!r:.40}")
        if options.activations not in ("s8", "f32"):
            raise ValueError(f"activations must be 's8' or 'f32', not {options.activations!r:.40}")
        if type(options.report) is not bool:
            raise ValueError(f"report must be True or False, not {options.report!r:.40}")
        if bits is None and (idle := given.keys() & {"block", "activations"}):
            raise ValueError(f"{min(idle)} applies to quantised weights; give bits too")
        return options

    @property
    def storage(self) -> str:
        """How the weights of linear layers are kept, in the words of the operator `linear`."""
        return "packed" if self.bits is None else f"{self.bits}:{self.block}:{self.activations}"
