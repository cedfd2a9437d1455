"""The sizes at which a function with dynamic shapes is tried."""

# By the capital letter that stands for a dynamic size, its value in each sample.
_SIZES = {
    "B": (2, 1, 3),
    "M": (5, 1, 37),
    "N": (19, 33, 1),
    "K": (7, 40, 3),
    "H": (8, 13, 21),
    "W": (12, 17, 8),
}
SAMPLES = range(3)


def shape_of(spec: str, sample: int) -> tuple[list[int], str]:
    """The sizes and the element of a tensor such as `Mx16xf32`."""
    *sizes, element = spec.split("x")
    return [_SIZES[size][sample] if size in _SIZES else int(size) for size in sizes], element
