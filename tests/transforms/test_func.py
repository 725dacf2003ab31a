"""The transforms against torch.func: eagerly, within `compile`, and around it."""

import functools
from collections import defaultdict

import numpy as np
import pytest
from probes import is_replayed, python_calls

import aotgrad
from aotgrad import func, nn, vmap
from aotgrad.frontend import trees
from aotgrad.utils.checkpoint import checkpoint

_generator = np.random.default_rng(0)
ARRAYS = [_generator.normal(size=shape) for shape in ((3,), (2, 3), (4, 3))]


def scalar(x, w):
    return (w @ x).tanh().pow(3).sum() * x[0].detach().cos() + x.relu().square().sum()


def vector(x, w):
    return (w @ x.sin()).exp()


def nested(inputs, w):
    return {"y": vector(inputs["x"], w), "pair": (inputs["x"] * inputs["z"][0].sum(), w.sum())}


def with_aux(x, w):
    return scalar(x, w), {"seen": x * 2}


def assigns(x, w):
    y = x.new_zeros(2, 3)
    y[1] = x * w[0]
    return y.add_(x).sin()


# Each takes torch.func or ours, a wrapper for the innermost function, and then x, w and a batch of x.
CASES = {
    "grad": lambda F, c, x, w, xs: F.grad(c(scalar))(x, w),
    "grad of several": lambda F, c, x, w, xs: F.grad_and_value(c(with_aux), (1, 0), has_aux=True)(x, w),
    "grad of one tensor twice": lambda F, c, x, w, xs: F.grad(c(lambda a, b: (a * b * b * x).sum()), (0, 1))(x, x),
    "grad unused": lambda F, c, x, w, xs: F.grad(c(lambda x, w: w.sum()))(x, w),
    "grad grad": lambda F, c, x, w, xs: F.grad(lambda x: F.grad(c(scalar), 1)(x, w).square().sum())(x),
    "grad in a closure": lambda F, c, x, w, xs: F.grad(lambda a: (a * F.grad(c(lambda b: (a * b).sum()))(a)).sum())(x),
    "vjp": lambda F, c, x, w, xs: F.vjp(c(vector), x, w)[1](xs[0, :2]),
    "jvp": lambda F, c, x, w, xs: F.jvp(c(with_aux), (x, w), (xs[0], xs[1:3]), has_aux=True),
    "jvp jvp": lambda F, c, x, w, xs: F.jvp(lambda a: F.jvp(c(lambda b: vector(a * b, w)), (a,), (a,)), (x,), (xs[0],)),
    "grad jvp": lambda F, c, x, w, xs: F.grad(lambda a: F.jvp(c(scalar), (a, w), (a, w))[1])(x),
    "vmap": lambda F, c, x, w, xs: F.vmap(c(assigns), (1, None), 2)(xs.T, w),
    "vmap vmap": lambda F, c, x, w, xs: F.vmap(F.vmap(c(lambda a, b: a @ (b * x)), (None, 0)), (0, None))(xs, w),
    "vmap of trees": lambda F, c, x, w, xs: F.vmap(c(nested), ({"x": 0, "z": None}, None))({"x": xs, "z": [x]}, w),
    "vmap in chunks": lambda F, c, x, w, xs: F.vmap(c(vector), (0, None), chunk_size=3)(xs, w),
    "vmap sharing a result": lambda F, c, x, w, xs: F.vmap(c(lambda a: (a * x, x * 2)), 0, (0, None))(xs),
    "vmap grad": lambda F, c, x, w, xs: F.vmap(F.grad(c(scalar), 1), (0, None))(xs, w),
    "grad vmap": lambda F, c, x, w, xs: F.grad(lambda a, b: F.vmap(c(scalar), (0, None))(a, b).prod(), (0, 1))(xs, w),
    "jvp vmap": lambda F, c, x, w, xs: F.jvp(F.vmap(c(vector), (0, None)), (xs, w), (xs * 2, w)),
    "jacrev": lambda F, c, x, w, xs: F.jacrev(c(nested), (0, 1))({"x": x, "z": [xs]}, w),
    "jacfwd": lambda F, c, x, w, xs: F.jacfwd(c(nested), (0, 1))({"x": x, "z": [xs]}, w),
    "jacfwd with aux": lambda F, c, x, w, xs: F.jacfwd(c(with_aux), 1, has_aux=True)(x, w),
    "hessian": lambda F, c, x, w, xs: F.hessian(c(scalar), (0, 1))(x, w),
    "jacrev jacrev": lambda F, c, x, w, xs: F.jacrev(F.jacrev(c(assigns)))(x, w),
    "jacrev jacfwd": lambda F, c, x, w, xs: F.jacrev(F.jacfwd(c(vector)))(x, w),
    "jacfwd jacfwd jacfwd": lambda F, c, x, w, xs: F.jacfwd(F.jacfwd(F.jacfwd(c(vector))))(x, w),
    "vmap hessian": lambda F, c, x, w, xs: F.vmap(F.hessian(c(scalar)), (0, None))(xs, w),
    "hessian vmap": lambda F, c, x, w, xs: F.hessian(lambda b: F.vmap(c(scalar), (0, None))(xs, b).sum())(w),
}


def unchanged(function):
    return function


def results(library, call, requires_grad):
    """The leaves, whether they have history, and the gradients that follow from it."""
    inputs = [library.tensor(each, requires_grad=requires_grad) for each in ARRAYS]
    leaves, structure = trees.flatten(call(*inputs))
    loss = sum(each.sin().sum() for each in leaves)
    grads = library.autograd.grad(loss, inputs, materialize_grads=True) if loss.requires_grad else []
    return structure, [each.detach().numpy() for each in (*leaves, *grads)]


def settings():
    """Compiling is slow, so the cases take turns in which of the two ways to compile has history."""
    for turn, name in enumerate(CASES):
        yield from ((name, False, "nothing"), (name, True, "nothing"))
        yield from ((name, turn % 2 == 0, "the whole"), (name, turn % 2 == 1, "the function"))


@pytest.mark.parametrize(("name", "requires_grad", "compiled"), list(settings()))
def test_matches_pytorch(name, requires_grad, compiled, native_only):
    torch, case = pytest.importorskip("torch"), CASES[name]
    structure, expected = results(torch, lambda *args: case(torch.func, unchanged, *args), requires_grad)

    def call(*args):
        return case(func, aotgrad.compile if compiled == "the function" else unchanged, *args)

    run = aotgrad.compile(call, fullgraph=True) if compiled == "the whole" else call
    found_structure, found = results(aotgrad, run, requires_grad)
    assert found_structure == structure
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-11, strict=True)
    if compiled == "the whole":
        assert is_replayed(run, *(aotgrad.tensor(each, requires_grad=requires_grad) for each in ARRAYS))


@pytest.mark.parametrize("mode", [aotgrad.no_grad, aotgrad.inference_mode])
def test_the_callers_mode_does_not_reach_the_function(mode):
    with mode():
        x, w = aotgrad.tensor([1.0, 2.0]), aotgrad.tensor(3.0, requires_grad=True)
        found = func.grad(lambda x: (x * x * 3).sum())(x), func.hessian(lambda x: (x**3).sum())(x), vmap(w.mul)(x)
    assert [each.tolist() for each in found] == [[6, 12], [[6, 0], [0, 12]], [3, 6]]
    assert not any(each.requires_grad for each in found)


def test_a_compiled_function_under_vmap_stays_native(monkeypatch):
    mapped, xs = vmap(aotgrad.compile(lambda x: x.exp().sum())), aotgrad.zeros(2, 3, requires_grad=True)
    monkeypatch.setattr(aotgrad.ir.ops.exp, "evaluate", None)
    result = mapped(xs)
    assert (result.tolist(), aotgrad.autograd.grad(result.sum(), xs)[0].tolist()) == ([3, 3], [[1] * 3] * 2)


@pytest.mark.parametrize("prepared", [unchanged, aotgrad.compile], ids=["eager", "compiled"])
def test_randomness(prepared):
    def draws(randomness):
        aotgrad.manual_seed(0)
        draw = prepared(vmap(lambda x: x + aotgrad.rand(2), randomness=randomness))
        return aotgrad.stack([draw(aotgrad.zeros(3, 2)) for _ in range(2)])

    assert [len(set(draws(each).flatten().tolist())) for each in ("same", "different")] == [4, 12]
    with pytest.raises(RuntimeError, match="randomness"):
        draws("error")


def test_the_gradient_of_dropout_under_vmap_uses_the_same_draws():
    x = aotgrad.ones(4, 50, requires_grad=True)
    y = vmap(nn.Dropout(), randomness="different")(x)
    assert aotgrad.equal(aotgrad.autograd.grad(y.sum(), x)[0], y)


def test_shared_values_can_be_read_and_the_examples_cannot():
    limit, xs = aotgrad.tensor([2, 0]), aotgrad.arange(6.0).view(2, 3)
    assert vmap(lambda x: x[: (limit + 0).max().item()])(xs).tolist() == [[0, 1], [3, 4]]
    with pytest.raises(RuntimeError, match=r"vmap\(\) .*not the same for every run"):
        vmap(lambda x: x * x.sum().item())(xs)


class SineByNumPy(aotgrad.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return aotgrad.from_numpy(np.sin(x.detach().numpy()))

    @staticmethod
    def backward(ctx, g):
        return aotgrad.from_numpy(g.numpy() * np.cos(ctx.saved_tensors[0].detach().numpy()))


@pytest.mark.parametrize("prepared", [unchanged, aotgrad.compile], ids=["eager", "compiled"])
def test_a_custom_function_that_needs_values_gets_one_example_at_a_time(prepared):
    xs = aotgrad.tensor(ARRAYS[1])
    slopes, values = prepared(vmap(func.grad_and_value(lambda x: SineByNumPy.apply(x).sum())))(xs)
    aotgrad.testing.assert_close((slopes, values), (xs.cos(), xs.sin().sum(1)))
    aotgrad.testing.assert_close(prepared(func.jacrev(SineByNumPy.apply))(xs[0]), xs[0].cos().diag())


@pytest.mark.parametrize("prepared", [unchanged, functools.partial(aotgrad.compile, fullgraph=True)])
def test_a_module_may_fill_a_cache_under_vmap(prepared):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.base, self.table = nn.Buffer(aotgrad.tensor([[1.0, 2.0], [3.0, 4.0]])), None

        def forward(self, x):
            if self.table is None:
                self.table = (self.base.T * 2)[1]
            return x * self.table

    model, xs = Scaled(), aotgrad.ones(1, 2, requires_grad=True)
    mapped = prepared(lambda xs: vmap(model)(xs))
    results = [mapped(xs), mapped(xs), model(xs)]
    (slope,) = aotgrad.autograd.grad(sum(results).square().sum(), xs, create_graph=True)
    assert [each.tolist() for each in results] == [[[4, 8]]] * 3
    assert slope.tolist() == aotgrad.autograd.grad(slope.sum(), xs)[0].tolist() == [[288, 1152]]
    assert prepared is unchanged or is_replayed(mapped, xs)


def test_vmap_of_meta_tensors():
    result = vmap(lambda x: x.outer(x), out_dims=2)(aotgrad.empty(4, 5, device="meta"))
    assert (result.shape, result.is_meta) == ((5, 5, 4), True)


def test_a_defaultdict_is_a_tree():
    found = func.grad(lambda d: d["a"] ** 2)(defaultdict(list, a=aotgrad.tensor(3.0)))
    assert (found["a"].item(), found["b"]) == (6, [])


@pytest.mark.parametrize("function", [vmap(aotgrad.sin), vmap(func.grad(lambda x: -x.cos()))])
def test_vmap_in_a_checkpoint(function):
    x = aotgrad.tensor(ARRAYS[0], requires_grad=True)
    (slope,) = aotgrad.autograd.grad(checkpoint(function, x).sum(), x, create_graph=True)
    aotgrad.testing.assert_close((slope, *aotgrad.autograd.grad(slope.sum(), x)), (x.cos(), -x.sin()))


@pytest.mark.parametrize("prepared", [unchanged, aotgrad.compile], ids=["eager", "compiled"])
def test_saved_tensor_hooks_see_the_arguments_of_vmap(prepared):
    def slope(x):
        with aotgrad.autograd.graph.saved_tensors_hooks(aotgrad.round, unchanged):
            y = vmap(lambda x: (3 * x).sin())(x)
        return aotgrad.autograd.grad(y.sum(), x)[0]

    x = aotgrad.tensor([0.4, 1.3], requires_grad=True)
    aotgrad.testing.assert_close(prepared(slope)(x), 3 * (3 * x.round()).cos())


def test_a_shared_weights_gradient_is_one_product():
    def gradient(w, xs):
        return func.grad(lambda w: vmap(lambda x: ((w * w.detach().sign() / 2) @ x).tanh())(xs).sum())(w)

    assert "[70, 50, 60]" not in aotgrad.compile(gradient).dump(aotgrad.ones(50, 60), aotgrad.ones(70, 60))


@pytest.mark.parametrize(
    "prepared", [unchanged, lambda f: aotgrad.compile(f, fullgraph=True)], ids=["eager", "compiled"]
)
def test_an_ensemble_updates_each_members_statistics(prepared):
    models = [nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Tanh()) for _ in range(3)]
    (parameters, buffers), x = func.stack_module_state(models), aotgrad.randn(5, 3)
    own = dict(models[0].named_parameters())
    outputs = prepared(vmap(lambda *state: func.functional_call(models[0], state, x)))(parameters, buffers)
    outputs.square().sum().backward()
    assert all(own[name] is each for name, each in models[0].named_parameters())
    for position, model in enumerate(models):
        model(x).square().sum().backward()
        aotgrad.testing.assert_close(parameters["0.weight"].grad[position], model[0].weight.grad, atol=1e-4, rtol=1e-3)
        aotgrad.testing.assert_close(buffers["1.running_mean"][position], model[1].running_mean)


def test_functional_call_swaps_plain_attributes_and_hands_back_what_is_assigned():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.count, self.scale = nn.Buffer(aotgrad.tensor(0)), aotgrad.tensor(1)

        def forward(self):
            self.count = self.count + 1
            return self.count * self.scale

    counter, state = Counter(), {"count": aotgrad.tensor(4), "scale": aotgrad.tensor(10)}
    assert [func.functional_call(counter, state).item() for _ in range(2)] == [50, 60]
    assert counter().item() == 1


def test_functional_call_follows_ties():
    model, x = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)), aotgrad.ones(1)
    model[1].weight = nn.init.ones_(model[0].weight)
    three = {"0.weight": aotgrad.full((1, 1), 3.0)}
    assert [func.functional_call(model, three, x, tie_weights=ties).item() for ties in (True, False)] == [9, 3]
    with pytest.raises(ValueError, match="tied"):
        func.functional_call(model, three | {"1.weight": x}, x)
    with pytest.raises(RuntimeError, match=r"missing \['1.weight'\]"):
        func.functional_call(model, three, x, tie_weights=False, strict=True)
    with pytest.raises(RuntimeError, match="does not fit"):
        func.functional_call(model, three, aotgrad.ones(2))
    assert model(x).item() == 1


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (RuntimeError, lambda F, x: F.grad(lambda x: x)(x)),
        (RuntimeError, lambda F, x: F.grad(lambda x: x.sum())(x.long())),
        (RuntimeError, lambda F, x: F.grad(lambda x: x.sum(), 1)(x)),
        (RuntimeError, lambda F, x: F.grad(lambda x: x.sum(), has_aux=True)(x)),
        (RuntimeError, lambda F, x: F.vjp(lambda x: x, x)[1](x[0])),
        (RuntimeError, lambda F, x: F.jvp(lambda x: x, x, x)),
        (RuntimeError, lambda F, x: F.jvp(lambda y: x * 2, (x,), (x,), strict=True)),
        (ValueError, lambda F, x: F.vmap(lambda a, b: a)(x, x.T)),
        (ValueError, lambda F, x: F.vmap(lambda a, b: a)(x, 1)),
        (ValueError, lambda F, x: F.vmap(lambda a: a, None)(x)),
        (ValueError, lambda F, x: F.vmap(lambda a: a, (0, 0))(x)),
        (ValueError, lambda F, x: F.vmap(lambda a: 1)(x)),
        (ValueError, lambda F, x: F.vmap(lambda a: a, out_dims=None)(x)),
        (RuntimeError, lambda F, x: F.vmap(lambda a: x[0].add_(a))(x + 1)),
    ],
)
def test_errors(error, call):
    for library in (pytest.importorskip("torch"), aotgrad):
        with pytest.raises(error):
            call(library.func, library.ones(2, 3))


def force(A, x):
    return A.grad((x**3).sum(), x, create_graph=True)[0]


def two_outputs(x, w):
    return vector(x, w), w * x[0]


# Each takes torch.autograd or ours, create_graph, and then x, w and a batch of x.
OLDER = {
    "vjp": lambda A, g, x, w, xs: A.functional.vjp(two_outputs, (x, w), (x[:2], xs[:2]), g),
    "jvp": lambda A, g, x, w, xs: A.functional.jvp(two_outputs, (x, w), (xs[0], xs[:2]), g),
    "jvp of a gradient": lambda A, g, x, w, xs: A.functional.jvp(functools.partial(force, A), x.detach(), x.detach()),
    "hvp": lambda A, g, x, w, xs: A.functional.hvp(scalar, (x, w), (xs[0], xs[:2]), g),
    "jacobian": lambda A, g, x, w, xs: A.functional.jacobian(two_outputs, (x, w), g),
    "hessian": lambda A, g, x, w, xs: A.functional.hessian(lambda a: scalar(a, w)[None], x, g),
    "batched": lambda A, g, x, w, xs: A.grad(vector(x, w), (x, w), xs[:, :2], create_graph=g, is_grads_batched=True),
}


@pytest.mark.parametrize("name", OLDER)
@pytest.mark.parametrize("create_graph", [False, True])
def test_the_older_spellings(name, create_graph):
    (ours, found), (theirs, expected) = (
        results(library, functools.partial(OLDER[name], library.autograd, create_graph), True)
        for library in (aotgrad, pytest.importorskip("torch"))
    )
    assert ours == theirs
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-11, strict=True)


def test_a_gradient_within_a_checkpoint():
    force, x = func.grad(lambda a: a.sin().prod()), aotgrad.tensor(ARRAYS[0], requires_grad=True)
    results = aotgrad.utils.checkpoint.checkpoint(force, x), force(x)
    aotgrad.testing.assert_close(*(aotgrad.autograd.grad(each.square().sum(), x) for each in results))


def test_a_gradient_does_not_walk_older_history():
    def calls_after(steps):
        h = aotgrad.ones(2, requires_grad=True)
        for _ in range(steps):
            h = h * 1
        with python_calls() as calls:
            func.grad(lambda q: q.sin().sum())(h)
        return len(calls)

    calls_after(1)  # fills the caches
    assert calls_after(2) == calls_after(200)


@pytest.mark.parametrize("name", ["op", "func", "argnums", "args"])
def test_a_keyword_argument_may_have_any_name(name):
    assert func.grad(lambda x, **given: x * given[name])(aotgrad.tensor(1.0), **{name: 3}).item() == 3
