"""Printing, limits, constants, the older spellings, Python's protocols and `testing.assert_close`."""

import math
import re

import numpy as np
import pytest

import aotgrad

normal = np.random.default_rng(0).standard_normal

PRINTED = [
    *(np.array(each, "float32") for each in (2, 0.5, [0, 0], [1, -20], [0.1, -2, 0], [1, 2000], [1e-5], [1e9, 2e9])),
    np.array([[1.5, np.nan], [-np.inf, 0]], "float32"),
    np.array([np.inf, 1], "float32"),
    np.array([np.nan, 0], "float32"),
    np.array([[True], [False]]),
    np.arange(-5, 40),
    *(np.arange(count, dtype="int32") for count in range(10, 20)),
    *(np.zeros(shape, dtype) for shape in (0, (2, 0)) for dtype in ("float32", "int64")),
    *(normal(shape).astype("float32") for shape in (30, (2, 2, 3), (2, 1, 2, 20), 1001, (40, 40), (7, 2, 100))),
    normal((2, 9)),
]


def test_repr():
    x = aotgrad.tensor([[1.5, -2], [0, 10]], dtype=aotgrad.float64, requires_grad=True)
    assert (
        repr(x)
        == "tensor([[ 1.5000, -2.0000],\n        [ 0.0000, 10.0000]], dtype=aotgrad.float64, requires_grad=True)"
    )
    assert repr(aotgrad.arange(2000)) == "tensor([   0,    1,    2,  ..., 1997, 1998, 1999])"


def unwrapped(text):
    """The longer name of the library can push a remark to the next line."""
    return re.sub(r",\n +(?=[a-z_]+=)", ", ", text.replace("aotgrad.", "torch."))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision": 2, "linewidth": 40},
        {"precision": 0},
        {"sci_mode": True},
        {"sci_mode": False},
        {"threshold": 5, "edgeitems": 1},
        {"profile": "short"},
        {"profile": "full", "linewidth": 200},
    ],
    ids=str,
)
def test_repr_is_pytorchs(options):
    torch = pytest.importorskip("torch")

    def texts(library):
        tensors = [library.tensor(array) for array in PRINTED]
        tensors += [x.to(dtype) for x in tensors[:12] for dtype in (library.half, library.bfloat16)]
        library.set_printoptions(**options)
        try:
            return [unwrapped(repr(each)) for each in tensors]
        finally:
            library.set_printoptions(profile="default")

    assert texts(aotgrad) == texts(torch)


# Each gives the same text, or raises the same error, in both libraries. `x` is a float32 matrix of 2 by 3.
EXPRESSIONS = """
    t.nn.Parameter(x), t.nn.Parameter(x.double(), False), t.nn.Parameter(), x.requires_grad_()
    x.as_subclass(type("Image", (t.Tensor,), {})), x.to("meta"), x.to("meta").long()
    f"{x[1, 1]:.2f} {x[1, 1]} {x.long()[1, 1]:03d} {x[0]} {t.nn.Parameter(x[0, 0])}"
    f"{x:.2f}"
    len(x), list(x), reversed(x), 4 in x, 9 in x, x[0] in x, complex(x[0, 1]), int(x[1, 0]), "abc"[x.long()[0, 1]]
    "a" in x
    len(x[0, 0])
    list(x[0, 0])
    bool(x)
    x == None, x != "a", +x, -x, abs(x), 2**x, 7 // x[1], 7 % x[1], 1 << x.int(), ~x.byte(), 1 - x, sum(x)
    x.shape + (1,), (1,) + x.shape, x.shape[1:], x.nelement(), x.ndimension(), x.nbytes, x.itemsize, x.is_sparse
    x[:, t.newaxis].shape, np.exp(x[0]), np.asarray(x.half()), np.float32(2) * x, x.sum().item(), x.bfloat16().tolist()
    t.Tensor(2, 3).shape, t.Tensor(), t.Tensor((2, 3)), t.Tensor(x.shape).shape
    t.Tensor(x.long()), t.Tensor(np.ones(2)), t.tensor([[]]), t.tensor([1e9], dtype=t.half)
    t.LongTensor([1.5]), t.ByteTensor([[255]]), t.FloatTensor(x), t.BoolTensor([2]), t.HalfTensor(0), t.IntTensor.dtype
    t.FloatTensor(x.long())
    t.Tensor(2.5)
    isinstance(x, t.FloatTensor), isinstance(x, t.LongTensor), x.type(), x.byte().type(), x.new(4).shape, x.new()
    x.type(t.LongTensor), x.type("torch.ShortTensor"), x.type(x.half().type()), x.long().type(t.Tensor)
    x.type("Nonsense")
    x.to(x.char()), x.to("cpu", t.half, True), x.to(t.float, False, True) is x, x.to(None) is x, x.to(int), x.to(x) is x
    t.tensor(range(3)), t.tensor([np.float32(1), 2.0]), t.tensor([1.0, np.float64(1)]), t.tensor([True, 2])
    t.tensor([x.half().max(), 2.5]), t.tensor([x.int().max(), 2]), t.tensor([-1], dtype=t.uint8)
    t.tensor([300], dtype=t.uint8)
    t.tensor("a")
    t.full((2,), 1e9, dtype=t.half)
    t.full((2,), -1, dtype=t.uint8), x.byte() - 7, x.byte() == 257, x.char() * 100, x.byte() / 255, x.half() * x[0, 1]
    t.asarray(x) is x, t.asarray(x, copy=True).data_ptr() == x.data_ptr()
    t.asarray(x.numpy()).data_ptr() == x.data_ptr()
    t.asarray(x, dtype=t.half, copy=False)
    x.T.contiguous(memory_format=t.contiguous_format).stride(), x.T.clone(memory_format=t.preserve_format).stride()
    t.ones_like(x.T, memory_format=t.contiguous_format, requires_grad=True).stride(), t.channels_last
    x.view(1, 2, 3, 1).to(memory_format=t.channels_last).is_contiguous(memory_format=t.channels_last)
    t.empty(2, 3, 4, 5, memory_format=t.channels_last).stride(), x.is_contiguous(memory_format=t.channels_last)
    x.T.contiguous(memory_format=t.preserve_format)
    t.cat([x, x], out=x)
    t.use_deterministic_algorithms(False), t.set_float32_matmul_precision("highest"), t.backends.cudnn.benchmark
    t.backends.mps.is_available(), t.backends.cuda.matmul.allow_tf32
    t.var_mean(x.half(), 1), x.bfloat16().softmax(1, t.float), x.softmax(1, dtype=t.half), t.uint8.is_signed
""".strip().splitlines()


@pytest.mark.filterwarnings("ignore:__array_wrap__", "ignore:An output with one or more")
@pytest.mark.parametrize("expression", [each.strip() for each in EXPRESSIONS])
def test_expression_behaves_as_in_pytorch(expression):
    def outcome(library):
        try:
            return unwrapped(repr(eval(expression, {"t": library, "np": np, "x": library.arange(6.0).reshape(2, 3)})))
        except (RuntimeError, TypeError, ValueError) as error:
            return type(error)

    assert outcome(aotgrad) == outcome(pytest.importorskip("torch"))


def test_default_dtype_reaches_factories_promotion_and_compiled_code():
    def made(counts):
        return [counts / 2, counts + 0.5, aotgrad.tensor(0.1), aotgrad.zeros(1), aotgrad.randn(1), aotgrad.Tensor(1)]

    compiled, counts = aotgrad.compile(made, fullgraph=True), aotgrad.arange(3)
    try:
        for dtype in (aotgrad.float32, aotgrad.float64, aotgrad.bfloat16):
            aotgrad.set_default_dtype(dtype)
            results = [*made(counts), *compiled(counts), aotgrad.nn.Linear(1, 1).weight]
            assert {each.dtype for each in results} == {dtype} == {aotgrad.get_default_dtype()}
            assert repr(counts + 0.5) == "tensor([0.5000, 1.5000, 2.5000])"
        with pytest.raises(TypeError, match="floating point"):
            aotgrad.set_default_dtype(aotgrad.int64)
    finally:
        aotgrad.set_default_dtype(aotgrad.float32)


def test_a_size_that_is_stored_must_fit():
    store = aotgrad.compile(lambda x: aotgrad.full((1,), x.shape[0], dtype=aotgrad.int8), dynamic=True)
    assert [store(aotgrad.zeros(size)).item() for size in (5, 127)] == [5, 127]
    with pytest.raises(RuntimeError, match="overflow"):
        store(aotgrad.zeros(128))


def test_memory_is_shared_with_pytorch_through_dlpack():
    torch, x = pytest.importorskip("torch"), aotgrad.zeros(2, 3)
    aotgrad.from_dlpack(torch.from_dlpack(x.T))[2] += 1
    assert x.tolist() == [[0, 0, 1], [0, 0, 1]]


@pytest.mark.parametrize("dtype", "float16 bfloat16 float32 float64 uint8 int8 int16 int32 int64".split())
def test_limits_are_pytorchs(dtype):
    torch, name = pytest.importorskip("torch"), "finfo" if "float" in dtype else "iinfo"
    ours, theirs = (getattr(each, name)(getattr(each, dtype)) for each in (aotgrad, torch))
    assert repr(ours) == repr(theirs)
    for field in (each for each in dir(theirs) if not each.startswith("_")):
        assert getattr(ours, field) == getattr(theirs, field), field


def test_limits_refuse_the_other_kind():
    for limits, dtype in (
        (aotgrad.finfo, aotgrad.int32),
        (aotgrad.iinfo, aotgrad.float32),
        (aotgrad.iinfo, aotgrad.bool),
    ):
        with pytest.raises(TypeError, match=str(dtype)):
            limits(dtype)


def test_limits_and_constants_can_be_captured():
    @aotgrad.compile(fullgraph=True)
    def masked(x):
        return (x * aotgrad.pi).masked_fill(x < aotgrad.e, aotgrad.finfo(x.dtype).min).clamp(max=aotgrad.inf)

    assert masked(aotgrad.tensor([1.0, 4.0]).double()).tolist() == [np.finfo("float64").min, 4 * math.pi]


def comparisons(library):
    """For each call of assert_close: the error that it raises, if any, and its arguments."""
    t = library.tensor
    x, nan, square = t([1.0, 2.0]), t([library.nan]), library.ones(2, 2)
    return [
        (None, x, x + 1e-6, {}),
        (AssertionError, x, x + 1e-4, {}),
        (None, x, x + 1e-4, {"rtol": 1e-3, "atol": 0}),
        (ValueError, x, x, {"rtol": 1e-3}),
        (AssertionError, x.double(), x.double() + 1e-6, {}),
        (AssertionError, x, x.double(), {}),
        (None, x, x.double() + 1e-6, {"check_dtype": False}),
        (AssertionError, x, x[None], {}),
        (AssertionError, square, square.T, {"check_stride": True}),
        (AssertionError, nan, nan, {}),
        (None, nan, nan, {"equal_nan": True}),
        (None, x / 0, x / 0, {}),
        (AssertionError, x, x / 0, {}),
        (AssertionError, t(2**60), t(2**60 + 1), {}),
        (AssertionError, t([True]), t([False]), {}),
        (None, {"a": [x, 1.0, None]}, {"a": (x, 1 + 1e-9, None)}, {}),
        (AssertionError, [x], [x, x], {}),
        (AssertionError, {"a": x}, {"b": x}, {}),
        (AssertionError, 1, 1.0, {}),
        (None, x.numpy(), x.numpy(), {}),
        (TypeError, x, x.numpy(), {}),
        (TypeError, t(1.0), 1.0, {}),
    ]


@pytest.mark.parametrize("name", ["aotgrad", "torch"])
def test_assert_close(name):
    library = pytest.importorskip(name)
    for error, actual, expected, options in comparisons(library):
        if error is None:
            library.testing.assert_close(actual, expected, **options)
        else:
            with pytest.raises(error):
                library.testing.assert_close(actual, expected, **options)


def test_assert_close_says_where_the_worst_difference_is():
    pair = {"w": aotgrad.tensor([1.0, 2.0, 6.0])}, {"w": aotgrad.tensor([1.0, 2.5, 4.0])}
    with pytest.raises(AssertionError, match=r"(?s)^step 3: .*2 / 3.*difference: 2.0 at index \(2,\).*item \['w'\]"):
        aotgrad.testing.assert_close(*pair, msg=lambda text: f"step 3: {text}")


@pytest.mark.parametrize("name", ["resize_", "pin_memory", "set_", "untyped_storage"])
def test_an_absent_method_names_itself(name):
    with pytest.raises(NotImplementedError, match=name):
        getattr(aotgrad.ones(2), name)()


def test_autocast_can_only_be_off():
    with aotgrad.autocast("cpu", enabled=False), pytest.raises(NotImplementedError, match="autocast"):
        aotgrad.autocast("cpu").__enter__()


def test_in_place_methods_are_also_functions():
    x = aotgrad.tensor([-1.0, 4.0, 16.0])
    assert aotgrad.sqrt_(aotgrad.clamp_(x, 0, max=9)) is x and x.tolist() == [0, 2, 3]


def test_an_array_divided_by_a_tensor():
    assert (np.array([1.0, 3.0]) / aotgrad.tensor([2.0, 4.0])).tolist() == [0.5, 0.75]


def test_arange_takes_its_end_alone_by_name():
    assert aotgrad.arange(end=3).tolist() == [0, 1, 2]
    with pytest.raises(TypeError, match="arange"):
        aotgrad.arange()
