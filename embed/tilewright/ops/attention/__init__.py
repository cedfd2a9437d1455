"""Scaled dot-product attention, fused."""
