"""Convolutions. They run on the kernels of `matmul`, so they add only their part of the header."""

from . import Operation

OPERATION = Operation(planners={}, header="ops/conv.h.j2")
