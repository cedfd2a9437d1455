"""Weights are packed once, and again after any change."""

import copy
import gc
import weakref

import numpy as np
import pytest

from compiled_models import F, Model, assert_same, batch_norm, compiled, logged, nn, torch

slow = pytest.mark.slow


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


def layer():
    return Model(lambda m, x: m.a(x), a=nn.Linear(24, 24))


def agree(fast, model, shape=(18, 24)):
    x = torch.randn(shape)
    with torch.no_grad():
        assert_same(fast(x), model(x))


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


def parameter_of_array(model, fast):
    array = np.ones((24, 24), np.float32)
    model.a.weight = nn.Parameter(torch.from_numpy(array))
    return array


def exported_after_a_call(model, fast):
    agree(fast, model)
    return np.from_dlpack(model.a.weight.detach())


@slow
@pytest.mark.parametrize("share", [array_of_parameter, parameter_of_array, exported_after_a_call])
def test_writes_through_an_array_that_is_kept(share, packed):
    model = layer()
    fast = compiled(model)
    array = share(model, fast)
    packed.clear()
    for count in (1, 2, 3):
        array[7, 11] += 1
        agree(fast, model)
        agree(fast, model)
        assert len(packed) == count


@slow
def test_weights_that_are_mapped_from_a_file(tmp_path, packed):
    torch.save(layer().state_dict(), tmp_path / "weights.pt")
    model = layer()
    model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    fast = compiled(model)
    for count in (1, 2):
        agree(fast, model)
        agree(fast, model)
        assert len(packed) == count
        assert torch._C._is_cow_tensor(model.a.weight)
        CHANGES[1](model)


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
