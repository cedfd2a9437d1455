"""tw.conv2d against NumPy, over windows, groups, types, strides and epilogues."""

import numpy as np
import pytest

import tilewright as tw
from convolutions import any_layer, reference
from guarded import random_layout
from products import host_products, pick
from step_lists import RandomList, assert_applied, products_for_lists
from tilewright.runtime.dtypes import dtype_of


@pytest.mark.slow
def test_differential_layers(fuzz):
    def check(seed):
        random = np.random.default_rng(seed)
        product, is_prepacked = pick(random, host_products().values()), random.random() < 0.5
        has_list = product in products_for_lists() and random.random() < 0.4
        listed = RandomList(random, dtype_of(product.sum)) if has_list else None
        for _ in range(3):
            layer = any_layer(random)
            x, w = layer.operands(dtype_of(product.lhs), dtype_of(product.rhs), seed)
            options = layer.options | {"padding_value": pick(random, [0, 77]) * (product.sum.kind != "float")}
            sums = reference(x, w, **options).astype(np.int64)
            steps = listed.steps(sums) if listed else []
            x, w = (random_layout(random)(each) for each in (x, w))
            w = tw.pack_filter(w, layer.groups, input_dtype=x.dtype) if is_prepacked else w
            found = tw.conv2d(x, w, **options, epilogue=steps, threads=pick(random, [1, 2, 3]))
            assert found.dtype == (listed.dtype if listed else dtype_of(product.sum))
            assert_applied(found, sums, steps)
            yield layer.kinds(prepacked=is_prepacked, steps=steps)

    fuzz("Python", check)
