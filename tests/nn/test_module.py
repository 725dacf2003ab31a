"""Module: what it registers, walks, saves, converts and prints."""

import copy
import pickle
import textwrap

import pytest
from probes import python_calls

import aotgrad
from aotgrad import nn


def make_model(library=aotgrad):
    """A tree with a shared layer, an absent parameter, and both kinds of buffer."""

    class Model(library.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = library.nn.Linear(3, 3)
            self.scale = library.nn.Parameter(library.ones(3))
            self.rest = library.nn.Sequential(library.nn.Tanh(), self.first, library.nn.Linear(3, 2, bias=False))
            self.register_buffer("shift", library.full((3,), 0.5))
            self.register_buffer("calls", library.tensor(0))
            self.register_buffer("scratch", library.zeros(2), persistent=False)
            self.plain = library.ones(1)

        def forward(self, x):
            return self.rest(self.first(x) * self.scale + self.shift)

    return Model()


def names(pairs):
    return [name for name, _ in pairs]


def values(model):
    return {name: tensor.tolist() for name, tensor in model.state_dict().items()}


LISTINGS = {
    "parameters": (lambda m: m.named_parameters(), "scale first.weight first.bias rest.2.weight"),
    "own parameters": (lambda m: m.named_parameters("top", recurse=False), "top.scale"),
    "repeated parameters": (
        lambda m: m.named_parameters(remove_duplicate=False),
        "scale first.weight first.bias rest.1.weight rest.1.bias rest.2.weight",
    ),
    "buffers": (lambda m: m.named_buffers(), "shift calls scratch"),
    "children": (lambda m: m.named_children(), "first rest"),
    "modules": (lambda m: m.named_modules(prefix="m"), "m m.first m.rest m.rest.0 m.rest.2"),
    "state": (
        lambda m: m.state_dict().items(),
        "scale shift calls first.weight first.bias rest.1.weight rest.1.bias rest.2.weight",
    ),
    "prefixed state": (lambda m: m.first.state_dict(prefix="old_").items(), "old_weight old_bias"),
}


@pytest.fixture(params=["aotgrad", "torch"])
def library(request):
    """Running a test on PyTorch too shows that it expects the right thing."""
    return pytest.importorskip(request.param) if request.param == "torch" else aotgrad


@pytest.mark.parametrize("listing", LISTINGS)
def test_members_are_listed_in_order(library, listing):
    members, expected = LISTINGS[listing]
    assert names(members(make_model(library))) == expected.split()


def test_assignment_replaces_and_removes_members(library):
    model = make_model(library)
    model.plain = library.nn.Parameter(library.ones(1))
    model.shift = library.zeros(3)
    model.scale = None
    del model.rest
    assert names(model.named_parameters()) == ["plain", "first.weight", "first.bias"]
    assert model.scale is None
    assert model.state_dict()["shift"].tolist() == [0, 0, 0]
    assert not hasattr(model, "rest")


@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        (TypeError, lambda lib, m: setattr(m, "scale", lib.ones(3))),
        (TypeError, lambda lib, m: setattr(m, "scale", lib.nn.Tanh())),
        (TypeError, lambda lib, m: setattr(m, "first", 1)),
        (TypeError, lambda lib, m: setattr(m, "shift", 1.0)),
        (TypeError, lambda lib, m: m.register_parameter("new", lib.ones(1))),
        (TypeError, lambda lib, m: m.add_module("new", len)),
        (TypeError, lambda lib, m: m.add_module(1, lib.nn.Tanh())),
        (KeyError, lambda lib, m: m.register_buffer("a.b", lib.ones(1))),
        (KeyError, lambda lib, m: m.register_buffer("", lib.ones(1))),
        (KeyError, lambda lib, m: m.register_buffer("scale", lib.ones(1))),
        (KeyError, lambda lib, m: m.register_buffer("plain", lib.ones(1))),
        (KeyError, lambda lib, m: m.register_parameter("train", None)),
        (AttributeError, lambda lib, m: m.missing),
        (ValueError, lambda lib, m: m.train("yes")),
        (TypeError, lambda lib, m: m.to(lib.int64)),
        (TypeError, lambda lib, m: m.load_state_dict([])),
        (NotImplementedError, lambda lib, m: lib.nn.Module()(1)),
    ],
)
def test_mistakes_raise_and_change_nothing(library, error, mistake):
    model = make_model(library)
    before = values(model)
    with pytest.raises(error):
        mistake(library, model)
    assert values(model) == before


def test_members_cannot_be_assigned_before_init(library):
    class Hasty(library.nn.Module):
        def __init__(self):
            self.layer = library.nn.Tanh()

    with pytest.raises(AttributeError, match="__init__"):
        Hasty()


def test_a_parameter_is_a_leaf_on_the_memory_of_its_data(library):
    data = library.ones(2, requires_grad=True) * 2
    parameter = library.nn.Parameter(data)
    data.detach().fill_(5)
    assert (parameter.is_leaf, parameter.requires_grad, parameter.tolist()) == (True, True, [5, 5])
    assert type(parameter + 1) is library.Tensor
    assert not library.nn.Parameter(library.tensor([1]), requires_grad=False).requires_grad


def test_state_dict_is_detached_but_not_copied(library):
    model = make_model(library)
    state = model.state_dict()
    state["scale"].fill_(4)
    assert model.scale.tolist() == [4, 4, 4]
    assert not state["scale"].requires_grad
    assert model.state_dict(keep_vars=True)["scale"] is model.scale


def test_load_state_dict_copies_into_the_same_parameters(library):
    source, target = make_model(library), make_model(library).double()
    weight = target.first.weight
    assert values(source) != values(target)
    assert tuple(target.load_state_dict(source.state_dict())) == ([], [])
    assert values(source) == values(target)
    assert target.first.weight is weight
    assert (weight.dtype, weight.is_leaf) == (library.float64, True)


def test_a_lenient_load_reports_what_it_left_out(library):
    layer = library.nn.Linear(1, 1)
    result = layer.load_state_dict({"bias": library.tensor([3.0]), "other": library.ones(1)}, strict=False)
    assert (result.missing_keys, result.unexpected_keys, layer.bias.item()) == (["weight"], ["other"], 3)


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ({}, r"missing keys \['bias'\]"),
        ({"bias": aotgrad.ones(1), "other": aotgrad.ones(1)}, r"unexpected keys \['other'\]"),
        ({"bias": aotgrad.ones(2)}, r"bias is f32\[1\] here, but f32\[2\]"),
        ({"bias": [1.0]}, "but list was given"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(rest, words):
    layer = nn.Linear(1, 1)
    before = values(layer)
    with pytest.raises(RuntimeError, match=words):
        layer.load_state_dict({"weight": aotgrad.tensor([[7.0]]), **rest})
    assert values(layer) == before


def test_a_model_made_on_meta_takes_over_a_state(library):
    state, layer = library.nn.BatchNorm1d(2).double().state_dict(), library.nn.BatchNorm1d(2).to("meta")
    layer.bias.requires_grad_(False)
    assert layer.num_batches_tracked.is_meta
    assert repr(layer.load_state_dict(state, assign=True)) == "<All keys matched successfully>"
    state["weight"].fill_(3)
    assert (layer.weight.tolist(), layer.weight.dtype, type(layer.weight)) == (
        [3, 3],
        library.float64,
        library.nn.Parameter,
    )
    assert (layer.weight.requires_grad, layer.bias.requires_grad, layer.running_var.tolist()) == (True, False, [1, 1])


def test_to_empty_leaves_the_meta_device(library):
    layer = library.nn.BatchNorm1d(2, device="meta").to_empty(device="cpu")
    layer.reset_parameters()
    assert values(layer) == values(library.nn.BatchNorm1d(2))


def test_arrays_load_like_tensors():
    source, target = make_model(pytest.importorskip("torch")), make_model()
    target.load_state_dict({name: each.numpy() for name, each in source.state_dict().items()})
    assert values(target) == values(source)


def test_extra_state_travels_with_the_tensors(library):
    class Named(library.nn.Module):
        def get_extra_state(self):
            return self.name

        def set_extra_state(self, state):
            self.name = state

    source, target = (library.nn.Sequential(Named()) for _ in range(2))
    source[0].name = "ours"
    assert source.state_dict(destination={"kept": 1}) == {"kept": 1, "0._extra_state": "ours"}
    target.load_state_dict(source.state_dict())
    assert target[0].name == "ours"


def test_a_buffer_registers_itself(library):
    model = library.nn.Module()
    model.kept, model.scratch = library.nn.Buffer(library.ones(1)), library.nn.Buffer(library.ones(1), persistent=False)
    model.scratch += 1
    assert (names(model.named_buffers()), list(model.state_dict())) == (["kept", "scratch"], ["kept"])
    assert (model.scratch.item(), "scratch" in dir(model)) == (2, True)


def test_a_submodule_is_set_by_its_path(library):
    model, new = make_model(library), library.nn.ReLU()
    model.set_submodule("rest.0", new)
    assert model.rest[0] is new
    assert names(model.named_modules({model.first})) == ["", "rest", "rest.0", "rest.2"]
    for target in ("scale", "rest.absent"):
        with pytest.raises(AttributeError):
            model.set_submodule(target, new, strict=True)


@pytest.mark.parametrize("name", ["half", "bfloat16"])
def test_16_bit_models_keep_their_integers(library, name):
    model = getattr(make_model(library), name)()
    assert (model(model.shift).dtype, model.calls.dtype) == (getattr(library, name), library.int64)


def test_a_module_compiled_in_place_keeps_its_keys_and_hooks():
    model, x = make_model(), aotgrad.ones(3)
    expected, keys = model(x), list(model.state_dict())
    model.compile(fullgraph=True)
    model.register_forward_hook(lambda module, args, output: -output)
    model(x)
    with python_calls() as calls:
        aotgrad.testing.assert_close(model(x), -expected)
    assert type(model).forward.__code__ not in calls
    assert list(model.state_dict()) == keys
    twin = copy.deepcopy(model)
    nn.init.zeros_(twin.rest[2].weight)
    assert twin(x).tolist() == [0, 0]


def test_a_pickled_model_keeps_its_ties():
    model = nn.Sequential(nn.Embedding(3, 2), nn.BatchNorm1d(2), nn.Linear(2, 3))
    model[2].weight, model.scratch = model[0].weight, nn.Buffer(aotgrad.ones(1), persistent=False)
    model.compile()
    twin = pickle.loads(pickle.dumps(model))
    assert (values(twin), type(twin[0].weight), twin.scratch.persistent) == (values(model), nn.Parameter, False)
    assert twin[2].weight is twin[0].weight is not model[0].weight


def test_train_and_eval_reach_every_module(library):
    model = make_model(library)
    assert model.eval() is model
    assert {each.training for each in model.modules()} == {False}
    model.rest.train()
    assert [each.training for each in model.modules()] == [False, True, True, True, True]


def test_apply_visits_children_first(library):
    visited = []
    library.nn.Sequential(library.nn.Sequential(library.nn.Tanh()), library.nn.ReLU()).apply(visited.append)
    assert [type(each).__name__ for each in visited] == ["Tanh", "Sequential", "ReLU", "Sequential"]


def test_double_converts_floats_and_keeps_the_parameters(library):
    model = make_model(library)
    scale, shift, before = model.scale, model.shift, values(model)
    model(library.ones(3)).sum().backward()
    assert model.double() is model
    assert model.scale is scale
    assert {scale.dtype, scale.grad.dtype, model.shift.dtype, model.scratch.dtype} == {library.float64}
    assert (model.calls.dtype, model.plain.dtype, shift.dtype) == (library.int64, library.float32, library.float32)
    assert values(model) == before
    assert model(library.ones(3).double()).dtype == library.float64
    assert model.to("cpu", library.float32).cpu().scale.dtype == library.float32


def test_a_memory_format_applies_to_filters_only(library):
    layer = library.nn.Conv2d(2, 3, 2).to(library.float64, memory_format=library.channels_last)
    assert (layer.weight.stride(), layer.bias.dtype) == ((8, 1, 4, 2), library.float64)


def test_zero_grad_and_freezing(library):
    model = make_model(library)
    model.first.requires_grad_(False)
    model(library.ones(3)).sum().backward()
    assert [each.grad is None for each in model.parameters()] == [False, True, True, False]
    model.zero_grad(set_to_none=False)
    assert model.scale.grad.tolist() == [0, 0, 0]
    model.zero_grad()
    assert model.scale.grad is None


def test_a_deep_copy_is_independent_and_keeps_its_sharing(library):
    model = make_model(library).eval()
    twin = copy.deepcopy(model)
    assert values(twin) == values(model)
    assert twin.rest[1] is twin.first is not model.first
    assert (type(twin.scale), twin.scale.requires_grad, twin.training) == (library.nn.Parameter, True, False)
    twin.scale.detach().zero_()
    assert model.scale.tolist() == [1, 1, 1]


def test_repr_shows_the_tree(library):
    expected = """\
        Model(
          (first): Linear(in_features=3, out_features=3, bias=True)
          (rest): Sequential(
            (0): Tanh()
            (1): Linear(in_features=3, out_features=3, bias=True)
            (2): Linear(in_features=3, out_features=2, bias=False)
          )
        )"""
    assert repr(make_model(library)) == textwrap.dedent(expected)


def test_repr_puts_extras_above_the_children(library):
    class Described(library.nn.Sequential):
        def extra_repr(self):
            return "size=1"

    assert repr(Described(library.nn.Tanh())) == "Described(\n  size=1\n  (0): Tanh()\n)"


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
def test_containers_behave_like_lists(library, kind):
    a, b, c, d = (library.nn.Linear(1, 1) for _ in range(4))
    container = getattr(library.nn, kind)().append(a).extend([b, d])
    container[-1] = c
    assert (len(container), list(container), container[1], container[-1]) == (3, [a, b, c], b, c)
    assert (type(container[1:]), list(container[1:])) == (type(container), [b, c])
    assert names(container.named_children()) == ["0", "1", "2"]
    with pytest.raises(IndexError):
        container[3]


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
def test_inserting_and_removing_renumber(library, kind):
    a, b, c, d = (library.nn.Linear(1, 1) for _ in range(4))
    container = getattr(library.nn, kind)().extend([a, b, c])
    container.insert(1, d)
    del container[0]
    assert container.pop(1) is b
    container += container[:1] + container[1:]
    assert (list(container), list(container._modules)) == ([d, c, d, c], ["0", "1", "2", "3"])


def test_a_list_prints_equal_neighbours_once(library):
    layers = library.nn.ModuleList([library.nn.ReLU(), library.nn.ReLU(), library.nn.Tanh()])
    assert repr(layers) == "ModuleList(\n  (0-1): 2 x ReLU()\n  (2): Tanh()\n)"


def test_appending_to_a_slice_loses_no_module():
    a, b, c = nn.Tanh(), nn.ReLU(), nn.Sigmoid()
    assert list(nn.Sequential(a, b)[1:].append(c)) == [b, c]


def test_a_compiled_call_follows_changes_to_the_module():
    model = make_model()
    compiled = aotgrad.compile(model)

    def assert_agrees(x):
        assert aotgrad.allclose(compiled(x), model(x), atol=1e-6)

    x = aotgrad.linspace(-1, 1, 3)
    assert_agrees(x)
    model.load_state_dict(make_model().state_dict())
    assert_agrees(x)
    model.shift = aotgrad.ones(3)
    assert_agrees(x)
    model.rest[0] = nn.Sigmoid()
    assert_agrees(x)
    model.double()
    assert_agrees(x.double())


@pytest.mark.parametrize("library", ["aotgrad", "torch"])
def test_members_are_found_by_path(library):
    model = make_model(pytest.importorskip(library) if library == "torch" else aotgrad)
    assert model.get_submodule("") is model
    assert model.get_submodule("rest.1") is model.first
    assert model.get_parameter("rest.2.weight") is model.rest[2].weight
    assert model.get_buffer("scratch") is model.scratch
    mistakes = {
        model.get_submodule: ["rest.3", "scale", "first."],
        model.get_parameter: ["shift", "rest.2.bias", "absent.weight"],
        model.get_buffer: ["scale", "plain"],
    }
    for find, targets in mistakes.items():
        for target in targets:
            with pytest.raises(AttributeError):
                find(target)


def test_members_found_by_path_are_guarded():
    model = make_model()

    def total():
        return model.get_parameter("first.bias") + model.get_buffer("shift") + model.get_submodule("rest.1").bias

    compiled = aotgrad.compile(total, fullgraph=True)
    for _ in range(2):
        aotgrad.testing.assert_close(compiled(), total())
        model.first.bias, model.shift = nn.Parameter(aotgrad.ones(3)), aotgrad.zeros(3)


def test_a_deep_copy_starts_without_gradients(library):
    model = library.nn.Linear(2, 1)
    for _ in range(2):
        model = copy.deepcopy(model)
        model(library.ones(2)).backward()
    assert model.weight.grad.tolist() == [[1, 1]]


@pytest.mark.parametrize("method", ["_load_from_state_dict", "_save_to_state_dict"])
def test_an_override_that_would_be_ignored_is_refused(method):
    model = aotgrad.nn.Sequential(type("Renaming", (aotgrad.nn.Module,), {method: lambda *_: None})())
    with pytest.raises(NotImplementedError, match=f"Renaming defines {method}"):
        model.load_state_dict(model.state_dict())
