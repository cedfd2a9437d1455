"""The families of kernels that suit some layers better than the dense tiles do."""

from tilewright.library import Element, Product
from tilewright.machine.cores import Core
from tilewright.machine.target import Target

from .family import Family


def depthwise_family(product: Product, target: Target, out: Element, core: Core | None) -> Family | None:
    """It is asked first for layers with one channel and one filter in each group."""
    return None
