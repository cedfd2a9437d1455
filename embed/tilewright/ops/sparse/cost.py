"""A rough model of an out-of-order core, to rank the layouts of one product."""

from .product import SparseProduct

# These two are fitted. With its own L2 and streams in their place, Zen 3 gets slower layouts for wide panels.
_CACHE_BYTES = 1 << 20
_STREAMS = 16  # the rows that hardware can fetch ahead in at once
_WINDOW = 100  # the instructions among which a core finds independent work: its schedulers hold no more
_ISSUED = 6  # instructions in a cycle
_ADDITION = 0.25  # of a multiply-add, as many cores have separate adders
_SHARPNESS = 4  # the power of the norm that stands in for the greatest of the limits
_LOOP = 2  # instructions that each trip adds


def cycles(
    *,
    multiplies: float,
    loads: float,
    scalars: float,
    vector_bytes: int,
    chain: float,
    additions: float = 0,
    stores: float = 0,
    groups: int = 0,
) -> float:
    """One trip of a loop, on a core that starts two multiply-adds, two loads or one store in a cycle.

    `loads` are of vectors, and `scalars` of values and indices. `chain` is the cycles of the multiply-adds
    that wait for one another, over `groups` that are independent, also from trip to trip. With none, each
    trip waits for the last.
    """
    instructions = multiplies + additions + loads + scalars + stores + _LOOP
    overlap = max(1.0, _WINDOW * groups / instructions)
    # Relative to a vector's. Some cores load 64 bytes in halves, but broadcast at the full rate.
    scalar_load = 0.5 if vector_bytes >= 64 else 1.2
    limits = (
        (multiplies + _ADDITION * additions) / 2,
        (loads + scalar_load * scalars + stores) / 2,
        stores,
        instructions / _ISSUED,
        chain / overlap,
    )
    # A core that is near several limits at once reaches none of them.
    return float(sum(limit**_SHARPNESS for limit in limits) ** (1 / _SHARPNESS))


def stall(stores: int, vector_bytes: int) -> float:
    """The cycles in which arithmetic waits behind this many stores in a row."""
    return (0.6 if vector_bytes >= 64 else 0.1) * (stores - 1)


def distance(product: SparseProduct, rows: int) -> float:
    """What moving a vector costs, relative to one in the nearest cache, in a loop along this many rows."""
    if not product.is_wide:
        return 1
    footprint = (len(product.columns) + len(product.rows)) * product.runs * product.values.itemsize
    return 1.25 if footprint <= _CACHE_BYTES else 2 + rows / _STREAMS
