"""Tells whether another library, such as NumPy, may have a view of a tensor's memory.

Such a view holds a tensor, but so do a `state_dict` and an autograd graph, which write only through PyTorch.
"""

import gc
import weakref
from collections import Counter, defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from tilewright.support import lazy

storage_id = torch._C._storage_id  # type: ignore[attr-defined]
_PLAIN = Tensor, torch.nn.Parameter


def references(tensor: Tensor) -> int:
    """How many C++ has to it."""
    return int(tensor._use_count()) - 1  # type: ignore[attr-defined]


def counts(tensor: Tensor) -> tuple[int, int]:
    """How many tensors share its storage, and its `references`."""
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) - 1, references(tensor)


def _is_in_autograd_graph(tensor: Tensor) -> bool:
    if not isinstance(tensor, torch.nn.Parameter) or not tensor.requires_grad or tensor.is_inference():
        return False
    before = references(tensor)
    with torch.inference_mode(False):
        # This makes the node that sums its gradients, and so a reference, unless a graph already has one.
        _edge = get_gradient_edge(tensor)
    return references(tensor) == before


class Holders:
    """Of a call's tensors, each of which PyTorch's dispatcher may hold `borrowed` times."""

    def __init__(self, tensors: Sequence[Tensor], borrowed: int) -> None:
        self._borrowed = Counter(dict.fromkeys(map(id, tensors), borrowed))

    @lazy.attribute
    def _heap(self) -> tuple[dict[int, list[Tensor]], set[int]]:
        """Python's tensors by their storage, and the ids of those in dicts. This takes about 0.1 s."""
        by_storage, in_dicts = defaultdict(list), set[int]()
        for each in gc.get_objects():
            if type(each) in _PLAIN and each.is_cpu and torch._C._has_storage(each):
                by_storage[storage_id(each)].append(each)
            elif issubclass(type(each), dict):
                values = [*dict.values(each)]
                if values and type(values[0]) in _PLAIN:
                    in_dicts.update(map(id, values))
        return by_storage, in_dicts

    def may_include_array(self, tensor: Tensor, seen: list[weakref.ref[Tensor]]) -> bool:
        """`seen` keeps the other tensors on its storage for the next time, which may then need no search."""
        own = [tensor] if tensor._base is None else [tensor, tensor._base]
        known = {id(each): each for each in (*own, *(ref() for ref in seen)) if each is not None}
        known = {key: each for key, each in known.items() if storage_id(each) == storage_id(tensor)}
        if counts(tensor)[0] > len(known):
            if gc.get_freeze_count():  # which hides objects from the search
                return True
            by_storage, in_dicts = self._heap
            known = {id(each): each for each in by_storage[storage_id(tensor)]}
            others = [known[key] for key in known.keys() - map(id, own)]
            # `numpy()` fixes the storage's size, and makes a detached tensor that only the array refers to.
            is_fixed = not tensor.untyped_storage().resizable()
            if is_fixed and any(each._base is None and id(each) not in in_dicts for each in others):
                return True
            seen[:] = map(weakref.ref, others)
        # DLPack holds a tensor from C++. So do views of it, and autograd.
        expected = Counter(id(each._base) for each in known.values()) + self._borrowed
        return any(
            references(each) > expected[key] and not _is_in_autograd_graph(each)
            for key, each in known.items()
        )
