"""Hooks, labels, `VariableInfo`, custom functions, forward mode and the checking tools, eagerly and compiled."""

import gc
import weakref

import numpy as np
import pytest

import aotgrad
import aotgrad.nn.functional as F
from aotgrad import autograd
from aotgrad.autograd import Function, VariableInfo, forward_ad, grad
from aotgrad.autograd.function import once_differentiable

compilers = pytest.mark.parametrize(
    "compile", [lambda f: f, aotgrad.compile(fullgraph=True)], ids=["eager", "compiled"]
)


def leaf(*shape):
    return aotgrad.tensor(np.random.default_rng(len(shape)).uniform(0.5, 1.5, shape or 3), requires_grad=True)


@compilers
def test_hooks_are_removed_by_positions_that_are_never_reused(compile):
    @compile
    def function(x):
        y = x * 1
        for factor in (2, 3):
            y.register_hook(lambda g, factor=factor: g * factor)
        autograd.remove_hook(y, 0)
        return y

    for _ in range(2):
        y = function(x := leaf())
        y.register_hook(lambda g: g + 1)
        y.register_hook(lambda g: g * 100)
        for position in (0, 3, 3):
            autograd.remove_hook(y, position)
        with pytest.raises(RuntimeError, match="position 4"):
            autograd.remove_hook(y, 4)
        assert grad(y.sum(), x)[0].tolist() == [4, 4, 4]


def test_removal_while_hooks_run_takes_effect_next_time():
    x = leaf()
    x.register_hook(lambda g: later.remove())
    later = x.register_hook(lambda g: g * 2)
    with x.register_hook(lambda g: g * 5):
        assert grad(x.sum(), x)[0].tolist() == [10, 10, 10]
    assert grad(x.sum(), x)[0].tolist() == [1, 1, 1]


@compilers
@pytest.mark.parametrize(
    ("hook", "error"), [(lambda g: 3, TypeError), (lambda g: g.float(), RuntimeError), (lambda g: {}[0], KeyError)]
)
def test_a_hooks_error_leaves_backward(compile, hook, error):
    @compile
    def function(x):
        (y := x * 2).register_hook(hook)
        return y.sum()

    y = function(leaf())
    with pytest.raises(error):
        y.backward()


@compilers
def test_node_hooks_replace_gradients(compile):
    @compile
    def function(x):
        y = x * x
        y.grad_fn.register_prehook(lambda outputs: (outputs[0] * 3,))
        y.grad_fn.register_hook(lambda inputs, outputs: (inputs[0], None))
        return y.sum()

    x = leaf()
    np.testing.assert_allclose(grad(function(x), x)[0], x.detach() * 3)


@compilers
def test_a_callers_hooks_run_in_a_backward_inside(compile):
    x, step = leaf(), compile(lambda x: x.sum().backward())
    step(x)
    handle = x.register_hook(lambda g: g * 10)
    step(x)
    seen = []
    x.register_post_accumulate_grad_hook(lambda same: seen.append((same is x, same.grad[0].item())))
    step(x)
    handle.remove()
    step(x)
    assert seen == [(True, 21), (True, 22)]


def test_the_graph_can_be_walked():
    x = leaf()
    parts = (x * aotgrad.ones(3).double()).unbind()
    ((accumulator, _), nothing) = parts[0]._base.grad_fn.next_functions
    assert (accumulator.name(), accumulator.variable is x, nothing) == ("AccumulateGrad", True, (None, 0))
    assert [(each.grad_fn is parts[0].grad_fn, each.output_nr) for each in parts] == [(True, 0), (True, 1), (True, 2)]


@compilers
def test_a_name_is_a_label_of_one_tensor(compile):
    x, read = leaf(), compile(lambda x: (x.name, (x * 2).name, x.detach().name))
    assert read(x) == (None, None, None)
    autograd.set_name(x, "weights")
    assert read(x) == ("weights", None, None)
    with pytest.raises(AttributeError):
        x.name = "other"


def test_variable_info_keeps_no_tensor():
    x = leaf(2, 3)
    info, gone = VariableInfo(x.t()), weakref.ref(x)
    del x
    gc.collect()
    assert gone() is None
    fields = info.layout, info.device.type, info.dtype, info.size, info.requires_grad, info.is_empty
    assert fields == (aotgrad.strided, "cpu", aotgrad.float64, (3, 2), True, False)
    info.size, info.dtype = aotgrad.Size([4]), aotgrad.int32
    with aotgrad.OptionalDeviceGuard() as guard, aotgrad.device("meta"):
        zeros = info.zeros(guard)
    assert (zeros.tolist(), zeros.dtype, info.scalar_type) == ([0] * 4, aotgrad.int32, aotgrad.int32)
    assert guard.current_device is None
    empty = VariableInfo()
    assert (empty.is_empty, empty.requires_grad, empty.size, empty.dtype) == (True, False, (), aotgrad.float32)
    assert empty.zeros() is None
    assert not VariableInfo(aotgrad.zeros(0)).is_empty


class Cube(Function):
    @staticmethod
    def forward(x, scale=1.0):
        return x**3 * scale

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.save_for_forward(inputs[0])
        ctx.scale = inputs[1]

    @staticmethod
    def backward(ctx, g):
        return 3 * ctx.scale * ctx.saved_tensors[0] ** 2 * g, None

    @staticmethod
    def jvp(ctx, tangent, _):
        return 3 * ctx.scale * ctx.saved_tensors[0] ** 2 * tangent


class ExpInPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.save_for_backward(x.exp_())
        return x

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0]


def exp_of_a_part(x):
    y = x * 1
    ExpInPlace.apply(y[1:])
    return y


def writes_and_views(x):
    y = aotgrad.zeros(2, 3, dtype=x.dtype)
    earlier = y[1]
    y[:, 1:].add_(x[:, :2].sin())
    y.t_().unsqueeze_(0).mul_(x.t())
    return earlier * 2, y


DIFFERENTIABLE = {
    "function": lambda x: Cube.apply(x.sin(), scale=2.0),
    "products": lambda x: (x @ x.t()).softmax(1).prod(0),
    "reductions": lambda x: x.amax(1) * x.var(1),
    "indexing": lambda x: aotgrad.cat([x[[1, 0, 1]], x]).gather(1, aotgrad.tensor([[2], [0]])).floor() * x,
    "losses": lambda x: F.cross_entropy(F.gelu(F.layer_norm(x, [3])), aotgrad.tensor([0, 2])),
    "writes": writes_and_views,
    "shared": lambda x: ((hidden := (trunk := x.exp()).sin()), (hidden * trunk).sum()),
}


@compilers
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_both_modes_to_second_order(compile, name):
    function = compile(DIFFERENTIABLE[name])
    assert autograd.gradcheck(function, leaf(2, 3), check_forward_ad=True)
    assert autograd.gradgradcheck(function, leaf(2, 3), check_fwd_over_rev=name != "function")


@compilers
@pytest.mark.parametrize("function", [exp_of_a_part, lambda x: ExpInPlace.apply(x * 1)])
def test_a_dirty_input_is_an_in_place_op(compile, function):
    assert autograd.gradcheck(compile(function), leaf())
    with pytest.raises(RuntimeError, match="leaf"):
        compile(lambda x: ExpInPlace.apply(x))(leaf())


def test_gradcheck_catches_wrong_derivatives():
    class WrongTangent(Cube):
        jvp = staticmethod(lambda ctx, tangent, _: tangent)

    class FirstOrderOnly(Cube):
        backward = staticmethod(lambda ctx, g: (3 * ctx.saved_tensors[0].detach() ** 2 * g, None))

    assert not autograd.gradcheck(lambda x: x * x.detach(), leaf(), raise_exception=False)
    assert not autograd.gradcheck(lambda x: x.detach(), leaf(), raise_exception=False)
    with pytest.raises(autograd.GradcheckError, match="forward mode"):
        autograd.gradcheck(WrongTangent.apply, leaf(), check_forward_ad=True)
    assert autograd.gradcheck(FirstOrderOnly.apply, leaf())
    assert not autograd.gradgradcheck(FirstOrderOnly.apply, leaf(), raise_exception=False)


@compilers
def test_outputs_without_gradients_reach_backward_as_zeros_or_none(compile):
    seen = []

    class Many(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_non_differentiable(frozen := x * 3)
            return x * 2, frozen, x.long(), "text", x

        @staticmethod
        def backward(ctx, *grads):
            seen.append([None if g is None else (g.dtype, g.sum().item()) for g in grads])
            return grads[0], None

    outputs = compile(lambda x: Many.apply(x))(x := leaf())
    assert [getattr(each, "requires_grad", None) for each in outputs] == [True, False, False, None, True]
    assert outputs[4]._base is x
    with pytest.raises(RuntimeError, match="custom Function"):
        outputs[4].add_(1)
    outputs[0].sum().backward()
    floats = aotgrad.float64
    assert seen == [[(floats, 3), (floats, 0), (aotgrad.int64, 0), None, (floats, 0)]]


@compilers
@pytest.mark.parametrize(
    ("backward", "error"),
    [
        (lambda ctx, g: (g[:2], None), RuntimeError),
        (lambda ctx, g: (g, g), RuntimeError),
        (lambda ctx, g: g, RuntimeError),
        (lambda ctx, g: (g.to("meta"), None), RuntimeError),
        (Function.backward, NotImplementedError),
    ],
)
def test_invalid_gradients_raise_in_backward(compile, backward, error):
    faulty = type("Faulty", (Cube,), {"backward": staticmethod(backward)})
    y = compile(lambda x: faulty.apply(x).sum())(leaf())
    with pytest.raises(error):
        y.backward()


def test_once_differentiable():
    once = type("Once", (Cube,), {"backward": staticmethod(once_differentiable(Cube.backward))})
    (first,) = grad(once.apply(x := leaf()).sum(), x, create_graph=True)
    np.testing.assert_allclose(first.detach(), 3 * x.detach() ** 2)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        first.sum().backward()


def test_the_forward_mode_level():
    x = aotgrad.ones(2)
    with pytest.raises(RuntimeError, match="level"):
        forward_ad.make_dual(x, x)
    with forward_ad.dual_level():
        with pytest.raises(RuntimeError, match="nested"), forward_ad.dual_level():
            pass
        dual = forward_ad.make_dual(x, x * 2)
        with aotgrad.no_grad():
            assert forward_ad.unpack_dual(dual * 3).tangent.tolist() == [6, 6]
        with autograd.set_forward_grad_enabled(False):
            silent = dual * 3, dual[0]
        assert all(forward_ad.unpack_dual(each).tangent is None for each in (*silent, x))
        with pytest.raises(NotImplementedError, match="jvp"):
            ExpInPlace.apply(dual * 1)
        with pytest.raises(NotImplementedError, match="floor_divide"):
            dual // 2
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(dual).tangent is None


@compilers
@pytest.mark.parametrize("inside", [False, True])
def test_anomaly_detection_names_the_forward_line(compile, inside):
    def loss(x):
        root = (x - x).sqrt()
        return (root * 0).sum()

    step = compile(lambda x: loss(x).backward()) if inside else lambda x, f=compile(loss): f(x).backward()  # noqa: B008
    step(leaf())
    line = loss.__code__.co_firstlineno + 1
    with autograd.detect_anomaly(), pytest.raises(RuntimeError, match=rf"(?s)SqrtBackward.*py:{line}: root = "):
        step(leaf())
    assert not aotgrad.is_anomaly_enabled()


def test_increment_version_and_detach_in_place():
    x, c = leaf(), aotgrad.ones(3).double()
    y = (x * c).sum()
    autograd.graph.increment_version(c)
    with pytest.raises(RuntimeError, match="version 1"):
        y.backward()
    assert (y.detach_() is y, y.is_leaf, y.requires_grad, y._version) == (True, True, False, 0)
    with pytest.raises(RuntimeError, match="view"):
        c[0].detach_()
