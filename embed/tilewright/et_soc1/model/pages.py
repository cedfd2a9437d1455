"""Gives unicorn, which maps whole pages, regions of memory that may start anywhere and share a page."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import unicorn

from tilewright.et_soc1.layout import round_up
from tilewright.support.errors import InputError

from .memory import Bytes

PAGE = 4096
_ADDRESSES = 1 << 40


def map_regions(cpu: unicorn.Uc, places: Sequence[range]) -> list[Bytes]:
    """The bytes of each place, which the caller must keep for as long as `cpu` runs."""
    ordered = sorted(filter(None, places), key=lambda place: place.start)
    for before, place in pairwise(ordered):
        if place.start < before.stop:
            raise InputError(f"the memory at {before.start:#x} overlaps that at {place.start:#x}")
    spans: list[range] = []
    for place in ordered:
        if place.start < 0 or place.stop > _ADDRESSES:
            raise InputError(f"the memory at {place.start:#x} lies beyond the chip's 40-bit addresses")
        first = place.start // PAGE * PAGE
        if spans and first < spans[-1].stop:
            first = spans.pop().start
        spans.append(range(first, round_up(place.stop, PAGE)))
    regions = {range(0): np.zeros(0, np.uint8)}
    for span in spans:
        pages = np.zeros(len(span), np.uint8)
        cpu.mem_map_ptr(span.start, len(span), unicorn.UC_PROT_ALL, pages.ctypes.data)
        regions |= {
            each: pages[each.start - span.start :][: len(each)] for each in ordered if each.start in span
        }
    return [regions[place] for place in places]
