"""Dicts of modules, and lists and dicts of parameters. PyTorch is held to the same expectations."""

import pytest

import aotgrad
from aotgrad import nn


@pytest.fixture(params=["aotgrad", "torch"])
def library(request):
    return pytest.importorskip("torch") if request.param == "torch" else aotgrad


def test_a_module_dict_registers_in_order(library):
    layers = library.nn.ModuleDict({"b": library.nn.Linear(1, 1), "a": library.nn.ReLU()})
    layers.update([("c", library.nn.Linear(1, 1, bias=False))])
    assert (list(layers), len(layers), "a" in layers, layers["b"]) == (["b", "a", "c"], 3, True, layers.b)
    assert list(layers.state_dict()) == ["b.weight", "b.bias", "c.weight"]
    del layers["b"]
    assert isinstance(layers.pop("a"), library.nn.ReLU)
    assert list(layers.items()) == list(zip(layers.keys(), layers.values(), strict=True)) == [("c", layers.c)]
    layers.clear()
    assert not list(layers.parameters())


def test_a_parameter_dict_sorts_a_plain_dict_and_wraps_tensors(library):
    named = library.nn.ParameterDict({"b": library.ones(1), "a": library.zeros(2)})
    named.update([("z", library.ones(1)), ("y", library.ones(1))])
    assert list(named) == list(named.state_dict()) == ["a", "b", "z", "y"]
    assert isinstance(named["a"], library.nn.Parameter)
    assert named.setdefault("a", library.ones(1)) is named.get("a") is named.a
    assert named.get("c") is None


def test_a_parameter_list_is_numbered(library):
    listed = library.nn.ParameterList([library.ones(1), library.ones(2)]).append(library.ones(3))
    listed += [library.ones(4)]
    listed[-3] = library.ones(5)
    assert {name: len(each) for name, each in listed.named_parameters()} == {"0": 1, "1": 5, "2": 3, "3": 4}
    assert [len(each) for each in listed[1:3]] == [5, 3]
    assert listed[1:][0] is listed[1]


@pytest.mark.parametrize(
    ("error", "use"),
    [
        (KeyError, lambda t: t.nn.ModuleDict()["a"]),
        (KeyError, lambda t: t.nn.ModuleDict({"a.b": t.nn.ReLU()})),
        (TypeError, lambda t: t.nn.ModuleDict({"a": 1})),
        (ValueError, lambda t: t.nn.ModuleDict([("a", t.nn.ReLU(), 1)])),
        (IndexError, lambda t: t.nn.ParameterList([t.ones(1)])[1]),
        (TypeError, lambda t: t.nn.ParameterList(t.ones(2))),
    ],
)
def test_mistakes_raise(library, error, use):
    with pytest.raises(error):
        use(library)


def test_compiled_code_sees_changed_members():
    layers, named, listed = (
        nn.ModuleDict({"f": nn.ReLU()}),
        nn.ParameterDict({"a": aotgrad.ones(())}),
        nn.ParameterList(),
    )
    total = aotgrad.compile(lambda x: layers["f"](x) + sum(named.values()) + sum(listed), fullgraph=True)
    x = aotgrad.tensor(-3.0)
    assert total(x).item() == 1
    layers["f"] = nn.Identity()
    assert total(x).item() == -2
    named["b"] = aotgrad.tensor(10.0)
    assert total(x).item() == 8
    listed.append(aotgrad.tensor(100.0))
    total(x).backward()
    assert (total(x).item(), listed[0].grad.item()) == (108, 1)


def test_a_parameter_dict_can_be_reversed(library):
    assert list(reversed(library.nn.ParameterDict([("a", None), ("b", None)]))) == ["b", "a"]


def test_a_module_list_clamps_a_position_as_a_list_does():
    layers = nn.ModuleList([nn.ReLU()]).insert(5, nn.Tanh()).insert(-9, nn.ELU())
    assert [type(each) for each in layers] == [nn.ELU, nn.ReLU, nn.Tanh]
