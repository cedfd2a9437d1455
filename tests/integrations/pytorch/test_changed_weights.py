"""Weights are packed once, and again after any change."""

import copy
import ctypes
import gc
import os
import pickle
import tempfile
import weakref

import numpy as np
import pytest

from compiled_models import F, Model, assert_same, batch_norm, compiled, logged, nn, torch

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _as_if_unfrozen(monkeypatch):
    """The suite freezes the collector's objects before any test makes a model."""
    monkeypatch.setattr(gc, "get_freeze_count", lambda: 0)


@pytest.fixture
def packed(monkeypatch):
    """A weak reference to each rhs or filter that has been packed."""
    from tilewright.integrations.pytorch import packing

    made = []

    def noting(pack):
        def run(*arguments):
            made.append(weakref.ref(result := pack(*arguments)))
            return result

        return run

    for name in ("pack_rhs", "pack_filter"):
        monkeypatch.setattr(packing, name, noting(getattr(packing, name)))
    return made


@pytest.fixture
def compared(monkeypatch):
    """An entry for each time that a weight has been compared with a copy."""
    from tilewright.integrations.pytorch import watching

    calls, is_equal = [], watching._is_equal
    monkeypatch.setattr(watching, "_is_equal", lambda *pair: calls.append(None) or is_equal(*pair))
    return calls


def layer():
    return Model(lambda m, x: m.a(x), a=nn.Linear(24, 24))


def agree(fast, model, shape=(18, 24)):
    x = torch.randn(shape)
    with torch.no_grad():
        assert_same(fast(x), model(x))


def as_operator(model):
    """As an exported program calls it."""
    import tilewright.torch  # noqa: F401

    return lambda x: torch.ops.tilewright.linear(x, [model.a.weight], [model.a.bias], [], "", "packed")


def train(model, **options):
    model(torch.randn(3, 24)).sum().backward()
    torch.optim.Adam(model.parameters(), lr=0.5, **options).step()


CHANGES = [
    lambda m: m.a.weight.detach().mul_(2),
    lambda m: m.a.weight.data[3, 5].add_(1),
    lambda m: m.a.bias.data.copy_(torch.randn(24)),
    lambda m: m.a.weight.detach().numpy().fill(0.25),
    lambda m: np.from_dlpack(m.a.weight.detach()).fill(0.5),
    lambda m: setattr(m.a.weight, "data", m.a.weight.data.t()),
    lambda m: m.load_state_dict(layer().state_dict()),
    lambda m: m.load_state_dict(layer().state_dict(), assign=True),
    lambda m: setattr(m.a.weight, "data", torch.randn(24, 24)),
    lambda m: setattr(m.a, "weight", nn.Parameter(torch.randn(24, 24))),
    train,
    lambda m: train(m, fused=True),
]


def test_each_change_packs_once_more(packed):
    model = layer()
    fast = compiled(model)
    for count, change in enumerate([lambda _: None, *CHANGES], 1):
        change(model)
        agree(fast, model)
        agree(fast, model)
        assert len(packed) == count
    gc.collect()
    assert sum(each() is not None for each in packed) <= 2


@slow
def test_graphs_share_packed_weights_and_free_them_with_the_model(packed):
    model = layer()
    first, second = compiled(model), compiled(Model(lambda m, x: m.a(x).relu(), a=model.a))
    for change in (lambda _: None, CHANGES[1]):
        change(model)
        for rows in (18, 19, 20):
            agree(first, model, (rows, 24))
            agree(second, lambda x, model=model: model(x).relu(), (rows, 24))
    assert len(packed) == 2
    del model, first, second
    gc.collect()
    assert [each() for each in packed] == [None, None]


@slow
def test_new_models_reuse_a_graph_and_addresses(packed):
    with logged() as lines:
        for _ in range(20):
            model = layer()
            agree(compiled(model), model)
            del model
    assert len(packed) == 20
    assert sum(line.startswith("tilewright took") for line in lines) == 1


@slow
def test_a_reader_that_keeps_taking_pointers_stops_causing_packing(packed):
    model = layer()
    fast = compiled(model)
    for _ in range(6):
        agree(fast, model)
        model.a.weight.data_ptr()
    assert len(packed) == 3
    CHANGES[1](model)
    agree(fast, model)


@slow
def test_inference_tensors():
    with torch.inference_mode():
        model = layer()
        fast = compiled(model)
        for _ in range(2):
            agree(fast, model)
            model.a.weight.mul_(2)


def array_of_parameter(model, fast):
    return model.a.weight.detach().numpy()


def array_of_rows(model, fast):
    with torch.inference_mode():
        return model.a.weight.data[:9].numpy()


def parameter_of_array(model, fast):
    array = np.ones((24, 24), np.float32)
    model.a.weight = nn.Parameter(torch.from_numpy(array))
    return array


def exported_after_a_call(model, fast):
    agree(fast, model)
    return np.from_dlpack(model.a.weight.detach())


def exported_before_a_call(model, fast):
    return np.from_dlpack(model.a.weight.data[:9])


def exported_itself(model, fast):
    return torch.from_dlpack(torch.utils.dlpack.to_dlpack(model.a.weight))


def exported_beside_a_write(model, fast):
    agree(fast, model)
    CHANGES[0](model)
    return np.from_dlpack(model.a.weight.detach())


def parameter_of_mapped_array(model, fast):
    with tempfile.TemporaryFile() as file:
        np.random.default_rng(0).random(24 * 24, np.float32).tofile(file)
        array = np.memmap(file, np.float32, "c", shape=(24, 24))
    model.a.weight = nn.Parameter(torch.from_numpy(array))
    return array


def address_in_shared_memory(model, fast):
    """Stands for another process."""
    agree(fast, model)
    address = model.share_memory().a.weight.data_ptr()
    return np.ctypeslib.as_array((ctypes.c_float * 24 * 24).from_address(address))


@slow
@pytest.mark.parametrize(
    "share",
    [
        array_of_parameter,
        array_of_rows,
        parameter_of_array,
        exported_after_a_call,
        exported_before_a_call,
        exported_itself,
        exported_beside_a_write,
        parameter_of_mapped_array,
        address_in_shared_memory,
    ],
)
@pytest.mark.parametrize("is_compiled", [True, False])
def test_writes_through_an_array_that_is_kept(share, is_compiled, packed):
    model = layer()
    fast = compiled(model) if is_compiled else as_operator(model)
    array = share(model, fast)
    packed.clear()
    for count in (1, 2, 3):
        array[7, 11] += 1
        agree(fast, model)
        agree(fast, model)
        assert len(packed) == count


@slow
def test_weights_that_are_mapped_from_a_file(tmp_path, packed, compared):
    torch.save(layer().state_dict(), tmp_path / "weights.pt")
    model = layer()
    model.load_state_dict(state := torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    fast, _held = compiled(model), (state, model(torch.randn(2, 24, requires_grad=True)))
    for count in (1, 2):
        agree(fast, model)
        agree(fast, model)
        assert len(packed) == count
        CHANGES[1](model)
    assert not compared


@slow
def test_a_mapped_file_that_is_written_again(tmp_path):
    model, path = layer(), tmp_path / "weights.pt"
    torch.save(layer().state_dict(), path)
    os.utime(path, (0, 0))
    model.load_state_dict(torch.load(path, mmap=True), assign=True)
    agree(fast := compiled(model), model)
    torch.save(layer().state_dict(), path)
    agree(fast, model)


def views_of_one_buffer(model):
    flat = torch.randn(25 * 24)
    nn.utils.vector_to_parameters(flat, model.parameters())
    return flat


@slow
@pytest.mark.parametrize(
    "hold", [nn.Module.state_dict, lambda m: m(torch.randn(2, 24, requires_grad=True)), views_of_one_buffer]
)
@pytest.mark.parametrize("run", [compiled, as_operator])
def test_tensors_that_share_a_weights_memory_cost_nothing(hold, run, packed, compared):
    model = layer()
    fast, _held = run(model), hold(model)
    for count in (1, 2):
        agree(fast, model)
        agree(fast, model)
        assert len(packed) == count
        CHANGES[1](model)
    assert not compared


@slow
def test_the_heap_is_searched_again_only_for_a_new_holder(monkeypatch):
    model, searches, search = layer(), [], gc.get_objects
    monkeypatch.setattr(gc, "get_objects", lambda: searches.append(None) or search())
    fast, _held = as_operator(model), model.state_dict()
    for _ in range(3):
        CHANGES[0](model)
        agree(fast, model)
    assert len(searches) == 1
    array = np.from_dlpack(model.a.weight.detach())
    for _ in range(2):
        agree(fast, model)
        array += 1
    assert len(searches) == 2


@slow
def test_an_array_that_the_garbage_collector_does_not_list(monkeypatch):
    monkeypatch.undo()
    model = layer()
    fast, array = as_operator(model), array_of_parameter(model, None)
    gc.freeze()
    for _ in range(2):
        agree(fast, model)
        array += 1


@slow
def test_weights_are_compared_if_pytorchs_storages_have_another_layout(monkeypatch, packed, compared):
    monkeypatch.setattr("tilewright.integrations.pytorch.storages._has_known_layout", lambda: False)
    model = layer()
    for change in (lambda _: None, CHANGES[1], lambda _: None):
        change(model)
        agree(as_operator(model), model)
    assert (len(packed), len(compared)) == (2, 4)


@slow
def test_a_model_can_be_copied_saved_and_converted_between_calls():
    model = layer().a
    fast = compiled(model)
    for use in (copy.deepcopy, pickle.dumps, lambda m: m.half().float(), nn.Module.share_memory):
        agree(fast, model)
        use(model)
        model.weight.data.mul_(2)
    agree(fast, model)


def test_a_buffer_can_be_resized_and_written():
    model = Model(lambda m, x: x @ m.keys.T, keys=nn.Buffer(torch.randn(24, 24)))
    fast = compiled(model)
    agree(fast, model)
    model.keys.untyped_storage().resize_(0).resize_(24 * 24 * 4)
    model.keys.normal_()
    agree(fast, model)
    model.keys.resize_(48, 24).normal_().resize_(24, 24)
    agree(fast, model)


@slow
def test_a_write_that_another_thread_ends_after_a_call():
    model = layer()
    fast = compiled(model)
    # The steps of an operation in place: it takes a pointer, writes, and counts the write.
    address = model.a.weight.data_ptr()
    agree(fast, model)
    ctypes.memset(address, 0, 400)
    torch.autograd.graph.increment_version(model.a.weight)
    agree(fast, model)


@slow
def test_statistics_that_training_updates():
    model = nn.Sequential(nn.Conv2d(8, 8, 1), batch_norm(8, momentum=0.9))
    eager, fast = copy.deepcopy(model), compiled(model)
    for is_training in (False, True, False):
        model.train(is_training), eager.train(is_training)
        agree(fast, eager, (2, 8, 6, 7))


@slow
def test_a_graph_that_changes_its_own_weights():
    def forward(m, x):
        before = F.linear(x, m.weight)
        m.weight.mul_(0.5)
        return before, F.linear(x, m.weight)

    model = Model(forward, weight=nn.Buffer(torch.randn(24, 24)))
    eager, fast = copy.deepcopy(model), compiled(model)
    for _ in range(2):
        agree(fast, eager)


@slow
def test_a_cache_is_not_quantised():
    def forward(m, x):
        m.keys[:18] = x
        return x @ m.keys.T

    model = Model(forward, keys=nn.Buffer(torch.randn(24, 24)))
    agree(compiled(model, bits=4), copy.deepcopy(model))


@slow
def test_slices_of_varying_length_keep_no_packed_copies(packed):
    model = Model(lambda m, x: F.linear(x, m.a.weight[: len(x)]), a=nn.Linear(24, 24))
    fast = compiled(model, dynamic=True)
    for rows in (18, 19, 20):
        agree(fast, model, (rows, 24))
    assert not packed
