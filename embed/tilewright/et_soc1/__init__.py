"""The ET-SoC-1 back end: programs for the chip, and a model that runs them."""
