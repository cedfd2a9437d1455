"""What a function computes, for no target: tensors whose elements are terms in their indices."""
