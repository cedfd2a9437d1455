"""The backend of `torch.compile`, and the same rewrite for `torch.export`.

Importing this registers the operators of `torch.ops.tilewright`.
"""

from . import stored_names
from .integrations.pytorch.backend import backend, convert

__all__ = ["backend", "convert"]
stored_names.publish(__name__, backend, convert)
