"""The vector operations that kernels specialised after installation are made of, from lane-wise atoms."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tools.spec import names
from tools.spec.model import Atom, Group, Project, Shape

from .skeletons.vector_atom import VectorAtom
from .source import Source


class Unit(NamedTuple):
    """Vectors that a CPU with `features` has."""

    group: Group
    features: tuple[str, ...]
    lanes: int
    # The set's own, if the vectors have a fixed length.
    atom: Atom | None = None


def _units(project: Project) -> list[Unit]:
    """Those that multiply reals lane by lane, without widening."""
    fixed, scalable = [], []
    for group in project.groups:
        isa, product = group.isa, group.product
        is_real = product.lhs == product.rhs == product.sum and product.sum.kind == "float"
        if not (is_real and product.name in project.products):
            continue
        lanes = isa.vector_bits // product.sum.bits
        if isa.name == names.GENERIC:
            # Only a CPU with no vectors is left with it, and its registers hold one element.
            fixed.append(Unit(group, (), 1))
        elif isa.kind == "vector":
            atoms = [atom for atom in isa.atoms if product.name in atom.types and atom.shape == (1, lanes, 1)]
            fixed += [Unit(group, isa.features, lanes, atom) for atom in atoms[:1]]
        elif isa.kind == "scalable":
            scalable.append(Unit(group, isa.features, lanes))
            for feature, bits in isa.options.get("longer", {}).items():
                scalable.append(Unit(group, (*isa.features, feature), bits // product.sum.bits))
    # A fixed set that needs no other features only cuts a scalable one's vectors to a length.
    cut = {(unit.group.product, unit.features) for unit in scalable}
    fixed = [unit for unit in fixed if (unit.group.product, unit.features) not in cut]
    # At a length that a fixed set has too, LLVM would use that set's instructions.
    taken = {(unit.group.product, unit.lanes) for unit in fixed}
    return fixed + [unit for unit in scalable if (unit.group.product, unit.lanes) not in taken]


def _powers_of_two(most: int) -> list[int]:
    return [1 << power for power in range(most.bit_length())]


def sources(project: Project) -> Iterator[Source]:
    """Each fixed set's own atom, and the atom's meaning at every length that any set has room for.

    LLVM lowers the meaning to the target's vectors, also where those have no fixed size in C. There is one
    piece for each instruction set and element, so that a kernel links little that it does not use.
    """
    units = _units(project)
    for group, _, _, own in units:
        atoms = [own] if own else []
        if group.isa.name == names.GENERIC:
            most = max(unit.lanes for unit in units if unit.group.product == group.product)
            atoms = [Atom((), Shape(1, length, 1)) for length in _powers_of_two(most)]
        if atoms:
            context = {"group": group, "atoms": [VectorAtom(group, atom) for atom in atoms]}
            filename = f"vectors_{group.isa.name}_{group.product.sum.name}.c"
            yield Source(filename, "vector_operations.c.j2", context, group.isa)


def describe(project: Project) -> list[dict[str, Any]]:
    """For the manifest: each instruction set's vectors, and the operations to use at each length."""

    def prefix(unit: Unit, lanes: int) -> str:
        isa = unit.group.isa.qualified_name if unit.atom and lanes == unit.lanes else names.GENERIC
        return names.vector_operations(unit.group.product.sum, lanes, isa)

    return [
        {
            "isa": unit.group.isa.name,
            "element": unit.group.product.sum.name,
            "features": unit.features,
            "registers": unit.group.isa.registers,
            "lanes": unit.lanes,
            "prefixes": [(length, prefix(unit, length)) for length in _powers_of_two(unit.lanes)],
        }
        for unit in _units(project)
    ]
