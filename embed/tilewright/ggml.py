"""Our kernels inside llama-cpp-python."""

from . import stored_names
from .integrations.ggml.loading import load

__all__ = ["load"]
stored_names.publish(__name__, load)
