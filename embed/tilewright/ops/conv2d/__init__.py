"""Convolutions of NHWC images. docs/convolution.md has the contract."""
