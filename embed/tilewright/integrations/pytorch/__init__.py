"""The backend of `torch.compile`: it rewrites a graph to use our operators."""
