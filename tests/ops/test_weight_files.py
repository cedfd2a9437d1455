"""`tw.save_weights` and `tw.load_weights`."""

import errno
import json
import mmap
import os
import pickle
import tracemalloc

import numpy as np
import pytest

import tilewright as tw
from products import assert_same, environment, host_products, lesser_cpus, operand, operands, plans, reference

K, N = 96, 70


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def saved(path):
    b = operand((K, N), np.float32)
    weights = {"packed": tw.pack_rhs(b[:5, :67]), "naïve/quantised": tw.quantize_rhs(b, activations="s8")}
    tw.save_weights(path, weights)
    return weights


def is_mapped(weights):
    owner = weights._panels
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, memoryview) and isinstance(owner.obj, mmap.mmap)


def product_and_tile(a, weights):
    with plans() as seen:
        return tw.matmul(a, weights), seen[0].choice.kernel.tile.name


def rewrite(path, change, shift=0):
    """`change` takes the header and the weights' descriptions. The data ends up `shift` bytes later."""
    content = path.read_bytes()
    length = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + length])
    metadata = header["__metadata__"]
    before, described = metadata["tilewright.weights"], json.loads(metadata["tilewright.weights"])
    change(header, described)
    if metadata.get("tilewright.weights") == before:
        metadata["tilewright.weights"] = json.dumps(described)
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % 64 + shift)
    path.unlink()
    path.write_bytes(len(text).to_bytes(8, "little") + text + content[8 + length :])


def refusal(path):
    with pytest.raises(ValueError) as caught:
        tw.load_weights(path)
    assert str(caught.value).startswith(f"{path}: ") and "\n" not in str(caught.value)
    return str(caught.value)


def test_packed_weights_of_every_type_and_layout_are_mapped(path):
    shapes = (N, 33), (20, 7), (3, 40), (1, 1), (0, 5), (N, 0)
    pairs = {f"{types} {n}x{k}": operands(types, 1, n, k) for types in host_products() for n, k in shapes}
    weights = {name: tw.pack_rhs(b, lhs_dtype=a.dtype) for name, (a, b) in pairs.items()}
    tw.save_weights(str(path), weights)
    loaded = tw.load_weights(str(path))
    assert list(loaded) == list(weights)
    for name, each in loaded.items():
        assert_same(each.unpack(), pairs[name][1])
        assert (repr(each), each.lhs_dtype) == (repr(weights[name]), weights[name].lhs_dtype)
        assert not each._panels.size or (is_mapped(each) and each._panels.ctypes.data % 64 == 0)


@pytest.mark.slow
def test_loaded_weights_give_the_same_bits_on_the_same_tile(path):
    random = np.random.default_rng(0)
    b, scales = random.standard_normal((K, N), np.float32), random.random((3, N), np.float32)
    codes, zeros = (random.integers(0, 16, (rows, N), np.uint8) for rows in (K, 3))
    gguf = pytest.importorskip("gguf")
    weights = {
        "panels": tw.pack_rhs(b),
        "rows": tw.pack_rhs(b[:, :20]),
        "columns": tw.pack_rhs(b[:, :2]),
        "ours": tw.quantize_rhs(b, bits=8, block=64),
        "codes": tw.import_rhs(codes, "u4", scales=scales, zero_points=zeros, activations="s8"),
        "imported": tw.import_rhs(
            gguf.quantize(b.T, gguf.GGMLQuantizationType.Q5_1), "Q5_1", activations="s8"
        ),
    }
    tw.save_weights(path, weights)
    loaded, a = tw.load_weights(path), random.standard_normal((3, K), np.float32)
    path.unlink()
    for name, each in loaded.items():
        expected, tile = product_and_tile(a, weights[name])
        assert is_mapped(each) and repr(each) == repr(weights[name])
        for copy in (each, pickle.loads(pickle.dumps(each))):
            result, its_tile = product_and_tile(a, copy)
            assert_same(result, expected)
            assert its_tile == tile


@pytest.mark.slow
def test_weights_for_another_cpu_are_packed_anew(path):
    if not lesser_cpus():
        pytest.skip("this CPU has no lesser one")
    pairs = {types: operands(types, 5, N, 33) for types in ("f32f32f32", "f16f16f32", "s8s8s32")}
    with environment(TILEWRIGHT_CPU=lesser_cpus()[0]):
        tw.save_weights(path, {types: tw.pack_rhs(b) for types, (_, b) in pairs.items()})
    loaded = tw.load_weights(path)
    assert not all(map(is_mapped, loaded.values()))
    for types, (a, b) in pairs.items():
        result, tile = product_and_tile(a, loaded[types])
        assert_same(result, reference(a, b))
        assert tile == product_and_tile(a, tw.pack_rhs(b))[1]


def test_safetensors_opens_the_file_and_may_write_it_again(path, saved):
    package, arrays = pytest.importorskip("safetensors"), pytest.importorskip("safetensors.numpy")
    with package.safe_open(path, "numpy") as file:
        metadata, tensors = file.metadata(), arrays.load_file(path)
    for name, each in saved.items():
        assert tensors[name].tobytes().startswith(each._panels.tobytes())
    arrays.save_file(tensors, path, metadata)
    for name, each in tw.load_weights(path).items():
        assert_same(each._values(), saved[name]._values())
    arrays.save_file({"weight": np.ones(3, np.float32)}, path, {"format": "pt"})
    assert "not one that tw.save_weights wrote" in refusal(path)


def test_misaligned_weights_are_copied(path, saved):
    rewrite(path, lambda *_: None, shift=1)
    for name, each in tw.load_weights(path).items():
        assert each._panels.ctypes.data % 64 == 0
        assert_same(each._values(), saved[name]._values())


def test_neither_saving_nor_loading_copies_the_weights(path):
    b = operand((256, 256), np.float32)
    weights = {str(number): each for number, each in enumerate([tw.pack_rhs(np.tile(b, (4, 4)))] * 2)}
    tw.save_weights(path, {})
    assert tw.load_weights(path) == {}
    tracemalloc.start()
    try:
        tw.save_weights(path, weights)
        tw.load_weights(path)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 20
    finally:
        tracemalloc.stop()


def test_saving_over_a_mapped_file_leaves_its_weights_as_they_were(path, saved):
    loaded = tw.load_weights(path)
    path.chmod(0o640)
    tw.save_weights(path, {"renamed": loaded["naïve/quantised"]})
    for name, each in loaded.items():
        assert_same(each._values(), saved[name]._values())
    assert tw.load_weights(path)["renamed"].tobytes() == saved["naïve/quantised"].tobytes()
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, saved, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before, one = path.read_bytes(), saved["packed"]
    for weights, kind, message in (
        ({"a": one, "b": np.ones((2, 2))}, TypeError, "'b' is ndarray"),
        ({0: one}, TypeError, "names must be strings"),
        ([one], TypeError, "must be a dict"),
        ({"__metadata__": one}, ValueError, "reserves"),
        ({"\ud800": one}, ValueError, "surrogate"),
    ):
        with pytest.raises(kind, match=message):
            tw.save_weights(path, weights)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"No space.*{path.name}"):
        tw.save_weights(path, {"a": one})
    assert path.read_bytes() == before and [*path.parent.iterdir()] == [path]


def test_a_file_that_is_cut_anywhere_is_refused(path, saved):
    content = path.read_bytes()
    for size in (*range(12), *range(12, len(content), 97), len(content) - 1):
        path.write_bytes(content[:size])
        assert "truncated" in refusal(path)
    path.write_bytes(content + b"\0")
    assert "1 bytes follow" in refusal(path)


def test_other_files_are_refused(path, saved):
    deep = b'{"a":' + b"[" * 100_000
    for content in (pickle.dumps(saved), b"GGUF\3" + bytes(99), len(deep).to_bytes(8, "little") + deep):
        path.write_bytes(content)
        assert "not a safetensors file" in refusal(path)
    assert "not a regular file" in refusal(path.parent)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=path.name):
        tw.load_weights(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h, _: h["__metadata__"].update({"tilewright.version": "2"}), "version 2 need a later"),
        (lambda h, _: h["__metadata__"].update({"tilewright.weights": "[1]"}), "does not describe"),
        (lambda h, _: h["packed"].update(dtype="F32"), "not a vector of bytes"),
        (lambda h, _: h["packed"].update(shape=[128], data_offsets=[-64, 64]), "starts at -64"),
        (lambda _, d: d.pop("packed"), "'packed' lacks its tensor or its description"),
        (lambda _, d: d["packed"].update(shape=[500, 67]), "cannot hold a 500x67 matrix"),
        (lambda _, d: d["packed"].update(shape=[1, 1], layout=["float32", 1, 1, 1, 1]), "take 4 bytes"),
        (lambda _, d: d["packed"].update(dtype="float64", lhs_dtype="float64"), "cannot hold float64"),
        (lambda _, d: d["packed"].update(dtype="object"), "no type 'object'"),
        (lambda _, d: d["packed"].update(lhs_dtype="int8"), "cannot multiply"),
        (lambda _, d: d["naïve/quantised"].update(shape=[2 * K, N]), "naïve/quantised"),
        (lambda _, d: d["naïve/quantised"].update(format="Q9"), "Q9"),
    ],
)
def test_an_inconsistent_file_is_refused(path, saved, change, message):
    rewrite(path, change)
    assert message in refusal(path)


@pytest.mark.slow
def test_no_description_gives_weights_more_bytes_than_they_have(path, saved):
    content, places = path.read_bytes(), []
    rewrite(
        path,
        lambda _, described: places.extend((name, *x) for name in described for x in described[name].items()),
    )
    for name, key, right in places:
        wrong = [None, True, -1, 0, 1.5, 33, 64, 1 << 31, 1 << 62, 1 << 70, "", "f32", "Q4_K", [], {}]
        if isinstance(right, list):
            wrong += [[*right[:at], x, *right[at + 1 :]] for at in range(len(right)) for x in wrong]
        for value in wrong:
            path.unlink()
            path.write_bytes(content)
            rewrite(path, lambda _, described: described[name].update({key: value}))  # noqa: B023
            try:
                each = tw.load_weights(path)[name]
            except ValueError as error:
                assert str(error).startswith(f"{path}: {name!r}: ")
                continue
            b = np.zeros(each.shape, np.float32)
            fresh = tw.pack_rhs(b) if name == "packed" else tw.quantize_rhs(b, block=each.block)
            assert each._panels.shape == fresh._panels.shape, (key, value)
