"""A function of several layers as stages: products and convolutions with their epilogues, and plain loops."""
