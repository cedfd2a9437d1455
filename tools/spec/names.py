"""Every generated symbol's name, so that one seen in a profile leads back to its spec."""

from typing import Protocol

GENERIC = "generic"


class Named(Protocol):
    @property
    def name(self) -> str: ...


def tile(op: str, types: str, shape: str, isa: str) -> str:
    return f"tw_{op}_tile_{types}_{shape}_{isa}"


def generic_tile(types: str) -> str:
    """The mmt4d tile for any shape on any CPU."""
    return tile("mmt4d", types, "any", GENERIC)


def streaming(kernel: Named) -> str:
    return f"{kernel.name}_streaming"


def in_format(tile: Named, format_name: str) -> str:
    return f"{tile.name}_{format_name.lower()}"


def peak(types: str, atom: str, isa: str) -> str:
    return f"tw_peak_{types}_{atom}_{isa}"


def epilogue(element: Named, lanes: int) -> str:
    return f"tw_epilogue_{element.name}x{lanes}"


def step(step: Named, element: Named, lanes: int) -> str:
    return f"tw_step_{step.name}_{element.name}x{lanes}"


def operand_loader(element: Named, lanes: int) -> str:
    return f"tw_load_operand_{element.name}x{lanes}"


def narrower(element: Named, lanes: int) -> str:
    return f"tw_narrow_{element.name}x{lanes}"


def vector_operations(element: Named, lanes: int, isa: str) -> str:
    """What the names of load, store and the others start with."""
    return f"tw_vector_{element.name}x{lanes}_{isa}"


def packer(source: Named, packed: Named) -> str:
    return f"tw_panels_{source.name}_{packed.name}"
