"""The products with quantised weights that `tilewright bench` and `tune` time."""

import importlib.resources
import tomllib
from typing import NamedTuple


class Suite(NamedTuple):
    formats: list[str]
    rows: list[int]
    # N and K, by model.
    layers: dict[str, list[list[int]]]


def suite() -> Suite:
    return Suite(**tomllib.loads((importlib.resources.files(__package__) / "cases.toml").read_text("utf-8")))
