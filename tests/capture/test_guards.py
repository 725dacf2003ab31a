"""A capture is never stale: each way to change what a function reads gives eager's result."""

import collections
import copy
import dataclasses
import enum
import functools
import gc
import math
import pickle
import sys
import threading
import types
import weakref

import numpy as np
import pytest
from probes import compilations, is_replayed, outcome, python_calls

import aotgrad
from aotgrad import CaptureError
from aotgrad.frontend.compile import MAX_VARIANTS

pytestmark = pytest.mark.usefixtures("native_only")
Pair = collections.namedtuple("Pair", "left right")
Color = enum.Enum("Color", "RED BLUE")


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    x: aotgrad.Tensor
    extras: dict


class Settings:
    shared = 2.0

    def __init__(self):
        self.hidden = 1.0

    @property
    def scale(self):
        return self.hidden * self.shared

    def __getitem__(self, key):
        return self.hidden


MATCHING = """
import dataclasses
Point = dataclasses.make_dataclass("Point", ["k"])
p = Point(2)
def match(value):
    match value:
        case Point(first): return first
"""

# The source of a function of x, how its state is set up, and a change to that state.
STALENESS = [
    ("x * k", "k = 2", "k = 3"),
    ("1 / (x * k)", "k = 0.0", "k = -0.0"),
    ("x.long() * k / 4 + (type(k) is int)", "k = 1", "k = True"),
    ("x * s.a.b", "s = ns(a=ns(b=2))", "s.a.b = 3"),
    ("x * d['k'][1]", "d = {'k': [1, 2]}", "d['k'][1] = 3"),
    ("x * len(items)", "items = [1]", "items.append(1)"),
    ("x * (2 in items)", "items = {1}", "items.add(2)"),
    ("x * list(d.values())[0]", "d = {1: 2, 3: 4}", "d[1] = d.pop(1)"),
    ("x * s.scale", "s = Settings()", "s.hidden = 3"),
    ("x * s.scale", "S = type('S', (Settings,), {}); s = S()", "S.shared = 5"),
    ("x * s.shared", "s = Settings()", "s.shared = 5"),
    ("x * s[0]", "s = Settings()", "s.hidden = 3"),
    ("x * getattr(s, name, 1)", "s = ns(); name = 'late'", "s.late = 3"),
    ("x * hasattr(s, 'late')", "s = ns()", "s.late = 3"),
    ("x * sum(vars(s).values())", "s = ns(a=1)", "s.b = 3"),
    ("x * getattr(w, 'late', 1)", "w = T.ones(1)", "w.late = 3"),
    ("g(x)", "g = T.sin", "g = T.cos"),
    ("g(x)", "g = lambda x, k=2: x * k", "g.__defaults__ = (3,)"),
    ("g(x)", "g = (lambda k: lambda x: x * k)(2)", "g.__closure__[0].cell_contents = 3"),
    ("g(x)", "g = functools.partial(T.add, other=1)", "g.keywords['other'] = 3"),
    ("g(x)", "k = 2; g = T.no_grad()(lambda x: x * k)", "k = 3"),
    ("g(x)", "k = 2; g = T.compile(lambda x: x * k)", "k = 3"),
    ("x * len([1])", "", "len = lambda _: 5"),
    ("x * float(a[0]) * float(np.cos(1.0)) * getattr(x, 'ndim')", "a = np.ones(2)", "a[0] = 3"),
    ("x * T.from_numpy(a)", "a = np.ones(2)", "a[1] = 3"),
    ("x * c.value", "c = Color.RED", "c = Color.BLUE"),
    ("x * w", "w = T.ones(2)", "w.add_(1)"),
    ("x * w", "w = T.ones(2)", "w.data = T.ones(3, 1)"),
    ("x * w.grad", "w = T.ones(2); w.grad = T.ones(2)", "w.grad = T.zeros(2)"),
    ("x * (w.grad is None)", "w = T.ones(2)", "w.grad = T.ones(2)"),
    ("x * (v is w)", "v = T.ones(2); w = T.ones(2)", "v = w"),
    ("x * w._is_view()", "w = T.ones(2)", "w = w[:]"),
    ("m(x)", "m = T.nn.Sequential(T.nn.Tanh())", "m.append(T.nn.Tanh())"),
    ("m(x)", "m = T.nn.Softplus()", "m.beta = 3.0"),
    ("m(x)", "m = T.nn.Linear(2, 2)", "m.bias = None"),
    ("m(x)", "m = T.nn.Tanh()", "m.forward = T.exp"),
    ("x * d['k']", "d = type('D', (collections.UserDict,), {})(k=2)", "d['k'] = 3"),
    ("x * g.k", "g = T.compile(T.sin); g.k = 2", "g.k = 3"),
    ("x * hasattr(s, f'skip{i}')", "s = ns(); i = 1", "s.skip1 = 3"),
    ("x * getattr(m, name)[0]", "m = type(np)('m'); m.k = {0: 1}; name = 'k'", "m.k[0] = 3"),
    ("x * key(s)", "import operator; key = operator.attrgetter('k'); s = ns(k=1)", "s.k = 3"),
    ("x * (s == t)", "s, t = ns(k=1), ns(k=1)", "s.k = 3"),
    ("x * getattr(s, 'k', 1)", "s = type('S', (), {'__slots__': ['k']})()", "s.k = 3"),
    ("x * getattr(s, 'k', 1)", "import threading; s = threading.local()", "s.k = 3"),
    ("x * c.value[0]", "c = enum.Enum('E', {'A': [1]}).A", "c.value[0] = 3"),
    ("x * S.k", "M = type('M', (type,), {'k': 1}); S = M('S', (), {})", "M.k = 3"),
    ("x * len(g.__name__)", "g = lambda: 0", "g.__name__ = 'g'"),
    ("x * match(p)", MATCHING, "p = Point(3)"),
    ("m(x)", "m = T.nn.Dropout(1.0)", "m.eval()"),
]


@pytest.mark.parametrize(("body", "set_up", "change"), STALENESS)
def test_a_change_of_state_is_noticed(body, set_up, change):
    namespace = {"__name__": "user", "T": aotgrad, "np": np, "ns": types.SimpleNamespace, "functools": functools}
    namespace |= {"Settings": Settings, "Color": Color, "collections": collections, "enum": enum}
    exec(f"{set_up}\ndef f(x): return {body}", namespace)
    function, x = namespace["f"], aotgrad.tensor([1.0, 2.0])
    compiled = aotgrad.compile(function, fullgraph=True)
    before = outcome(function, x)
    compiled(x)
    assert is_replayed(compiled, x)
    exec(change, namespace)
    assert outcome(function, x) != before
    np.testing.assert_allclose(outcome(compiled, x), outcome(function, x), rtol=1e-6)


def test_arguments_and_results_may_be_nested():
    @aotgrad.compile(fullgraph=True)
    def function(batch, *, pair):
        doubled = [batch.x * 2]
        return {"batch": Batch(pair.left + batch.extras["k"][0], {"same": doubled}), "pair": Pair(doubled, pair.right)}

    for k in (1.0, 5.0):
        x, right = aotgrad.tensor([k]), aotgrad.zeros(1)
        result = function(Batch(x, {"k": (x,)}), pair=Pair(aotgrad.ones(1), right))
        assert (result["batch"].x.item(), result["pair"].left[0].item()) == (1 + k, 2 * k)
        assert result["batch"].extras["same"] is result["pair"].left
        assert result["pair"].right is right


def test_a_returned_closure_holds_its_own_calls_tensors():
    make = aotgrad.compile(lambda x: lambda y=x + 1: (x * 2).item() + y.item(), fullgraph=True)
    closures = [make(aotgrad.tensor(k)) for k in (1.0, 2.0)]
    assert [each() for each in closures] == [4, 7]


@pytest.mark.parametrize(
    ("function", "programs"),
    [
        (lambda x, rate: (x * (1 - rate) ** 2 + 1 / rate, rate * 2), 2),
        (lambda x, rate: x * rate if rate > 0.35 else x - rate, 3),
        (lambda x, rate: x * math.cos(rate), 6),
        (lambda x, rate: x * isinstance(rate, float) * np.isscalar(rate) * rate, 2),
        (lambda x, rate: x * (type(rate) is float) * np.isfinite(rate) * rate, 6),
        (lambda x, rate: x * len(f"{rate:.3g}") * aotgrad.tensor([rate]), 6),
    ],
)
def test_a_changing_float_becomes_an_input_where_that_cannot_show(function, programs):
    compiled, x = aotgrad.compile(function, fullgraph=True), aotgrad.tensor([1.0, 2.0])
    with python_calls() as calls:
        results = [(rate, outcome(compiled, x, rate)) for rate in (0.1, 0.2, 0.3, 0.4, 0.55, 0.6)]
    for rate, result in results:
        assert np.hstack(result) == pytest.approx(np.hstack(outcome(function, x, rate)))
    assert compilations(calls) == programs
    assert outcome(compiled, x, 0.0) == outcome(function, x, 0.0)


def test_variants_are_bounded_with_one_warning_that_names_the_guard():
    state = types.SimpleNamespace(step=0)
    lenient, strict = (aotgrad.compile(lambda x: x + state.step, fullgraph=flag) for flag in (False, True))
    with pytest.warns(UserWarning, match=r"changes in state\.step") as warned:
        for state.step in range(MAX_VARIANTS + 5):
            assert lenient(aotgrad.zeros(())).item() == state.step
    assert len(warned) == 1
    with pytest.raises(CaptureError, match=r"state\.step"):
        for state.step in range(MAX_VARIANTS + 1):
            strict(aotgrad.zeros(()))


def test_a_variant_keeps_no_argument_alive():
    @aotgrad.compile(fullgraph=True)
    def function(x, c):
        (y := x * c).register_hook(lambda g: g * c)
        return y.sin().sum()

    x, c = aotgrad.ones(3, requires_grad=True), aotgrad.ones(3)
    function(x, c).backward()
    references = [weakref.ref(each) for each in (x, c, x._data, c._data)]
    del x, c
    gc.collect()
    assert [each() for each in references] == [None] * 4


def test_finalizers_are_no_part_of_the_function():
    class Litter:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            open(__file__).close()

    def function(x):
        return [[] for _ in range(5000)] and x + 1

    gc.collect()
    Litter()
    assert aotgrad.compile(function, fullgraph=True)(aotgrad.ones(())).item() == 2


def test_a_deep_copy_runs_its_own_weights():
    original, x = aotgrad.compile(aotgrad.nn.Linear(2, 1)), aotgrad.ones(2)
    original(x)
    duplicate = copy.deepcopy(original)
    duplicate(x).backward()
    assert (original.weight.grad, duplicate.weight.grad.tolist()) == (None, [[1, 1]])


def test_a_counter_that_shares_its_name_with_a_method_is_not_guarded():
    weight = aotgrad.ones(1, requires_grad=True)
    trainer = types.SimpleNamespace(step=0, optimizer=aotgrad.optim.SGD([weight], lr=1))

    @aotgrad.compile(fullgraph=True)
    def step():
        trainer.optimizer.zero_grad()
        weight.sum().backward()
        trainer.optimizer.step()

    step()
    trainer.step += 1
    assert is_replayed(step)
    assert weight.item() == -1


def test_another_threads_change_during_capture_stays(monkeypatch):
    settings, asked, done = {"k": 2.0, "stop": False}, threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: (asked.wait(), settings.update(stop=True), done.set()))
    other.start()
    tanh_meta = aotgrad.ir.ops.tanh.meta

    def slow_meta(*args):
        tracer = sys.gettrace()
        sys.settrace(None)
        asked.set()
        done.wait()
        sys.settrace(tracer)
        return tanh_meta(*args)

    # As one of ours, it is not traced.
    monkeypatch.setattr(
        aotgrad.ir.ops.tanh,
        "meta",
        types.FunctionType(slow_meta.__code__, {"__name__": "aotgrad", "sys": sys}, closure=slow_meta.__closure__),
    )

    def function(x):
        k = settings["k"]
        return x.tanh() * k

    assert aotgrad.compile(function)(aotgrad.zeros(1)).item() == 0
    other.join()
    assert settings["stop"]


def test_a_module_that_is_first_imported_inside_runs_for_real(tmp_path, monkeypatch):
    (tmp_path / "late_constants.py").write_text("import aotgrad\nWEIGHT = aotgrad.ones(1) * 3")
    monkeypatch.syspath_prepend(tmp_path)

    @aotgrad.compile(fullgraph=True)
    def function(x):
        import late_constants

        return x * late_constants.WEIGHT

    assert function(aotgrad.ones(1)).item() == sys.modules.pop("late_constants").WEIGHT.item() == 3


def test_import_hooks_are_no_part_of_the_function(monkeypatch):
    asked = []
    finder = types.SimpleNamespace(find_spec=lambda name, *_: asked.append(name))
    monkeypatch.setattr(sys, "meta_path", [finder, *sys.meta_path])
    monkeypatch.delitem(vars(aotgrad), "cuda", raising=False)
    monkeypatch.delitem(sys.modules, "aotgrad.cuda", raising=False)
    compiled = aotgrad.compile(lambda x: x + aotgrad.cuda.is_available(), fullgraph=True)
    assert is_replayed(compiled, compiled(aotgrad.ones(2))) and asked == ["aotgrad.cuda"]


def test_the_default_dtype_is_guarded():
    halves = aotgrad.compile(lambda x: x / 2, fullgraph=True)
    assert halves(aotgrad.arange(3)).dtype is aotgrad.float32
    aotgrad.set_default_dtype(aotgrad.float64)
    try:
        assert halves(aotgrad.arange(3)).dtype is aotgrad.float64
    finally:
        aotgrad.set_default_dtype(aotgrad.float32)


@aotgrad.compile
def doubled(x):
    return x * 2


def test_compiled_modules_and_functions_pickle():
    original, x = aotgrad.compile(aotgrad.nn.Linear(2, 1), dynamic=True), aotgrad.ones(3, 2)
    expected = original(x)
    duplicate = pickle.loads(pickle.dumps(original))
    original.weight.data.zero_()
    assert duplicate(x).equal(expected) and "input_0" in duplicate.dump(x)
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_threads_that_start_together_share_their_compilations():
    compiled, together, found = aotgrad.compile(lambda x: x * x), threading.Barrier(8), []

    def differentiate():
        x = aotgrad.ones(3, requires_grad=True)
        with python_calls() as calls:
            together.wait()
            total = compiled(x).sum()
            together.wait()
            total.backward()
        found.append((x.grad.tolist(), compilations(calls)))

    threads = [threading.Thread(target=differentiate) for _ in range(together.parties)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert [grad for grad, _ in found] == [[2, 2, 2]] * 8 and sum(count for _, count in found) == 2


@pytest.mark.parametrize("kind", [float, np.float64])
@pytest.mark.parametrize(
    "expression",
    [
        "s + 1e9", "[s]", "s * np.float64(2)", "len(x) * np.float64(2)", "single * s", "s * single",
        "np.float32(2) * s", "s * np.float32(3)", "single * len(x)", "single * (1 / len(x))",
        "np.where(single > 0, single, s)", "np.clip(single, 0, s)", "np.stack([s, s])", "np.sqrt(s)",
    ],
)  # fmt: skip
def test_a_number_that_varies_keeps_its_own_promotion(expression, kind):
    function = eval(f"lambda x, s: T.tensor({expression})", {"T": aotgrad, "np": np, "single": np.ones(2, "float32")})
    compiled = aotgrad.compile(function)
    for length, s in enumerate([0.3, 0.4, 0.5], start=2):
        found, expected = (each(aotgrad.ones(length), kind(s)).numpy() for each in (compiled, function))
        np.testing.assert_array_equal(found, expected, strict=True)


def test_numpys_arithmetic_on_a_float_that_varies_compiles_nothing_more():
    compiled = aotgrad.compile(lambda x, s: x * (np.float64(2) * np.sqrt(s)), fullgraph=True)
    assert [compiled(aotgrad.ones(()), s).item() for s in (1.0, 4.0)] == [2, 4]
    assert is_replayed(compiled, aotgrad.ones(()), 9.0) and compiled(aotgrad.ones(()), 16.0).item() == 8


@pytest.mark.parametrize("divide", [lambda s: np.reciprocal(s), lambda s: 1 / (np.float64(1) * s)])
def test_an_errstate_holds_for_a_float_that_varies(divide):
    @aotgrad.compile
    def function(x, s):
        with np.errstate(all="raise"):
            return x * divide(s)

    assert [outcome(function, aotgrad.ones(()), s) for s in (1.0, 2.0, 4.0, 0.0)] == [1, 0.5, 0.25, FloatingPointError]


def test_a_float_that_varies_is_no_index():
    compiled = aotgrad.compile(lambda x, s: x + 1 if hasattr(s, "__index__") else x * s)
    assert [compiled(aotgrad.ones(()), s).item() for s in (3.0, 4.0, 5.0)] == [3, 4, 5]
