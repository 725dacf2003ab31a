"""NumPy arrays as the arguments of compiled functions."""

import collections

import ml_dtypes
import numpy as np
import pytest
import scipy.optimize

import aotgrad


def grid():
    return np.arange(1.0, 7.0).reshape(2, 3)


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def record_field(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", np.int32)])
    records["value"] = array
    return records["value"]


WRITABLE = {"plain": grid, "Fortran": lambda: np.asfortranarray(grid()), "gaps": lambda: grid().repeat(2, 1)[:, ::2]}
UNWRITABLE = {
    "read-only": lambda: np.frombuffer(grid().tobytes()).reshape(2, 3),
    "reversed": lambda: grid()[::-1, ::-1],
    "unaligned": lambda: unaligned(grid()),
    "byte-swapped": lambda: grid().astype(">f8"),
    "record field": lambda: record_field(grid()),
}


@aotgrad.compile(fullgraph=True, dynamic=False)
def weighted(x):
    return x * aotgrad.arange(6).view(2, 3)


@aotgrad.compile(dynamic=False)
def double_in_place(x):
    x.mul_(2)


@pytest.mark.parametrize("name", [*WRITABLE, *UNWRITABLE])
def test_any_layout_is_read_right(name, native_only):
    array = (WRITABLE | UNWRITABLE)[name]()
    assert weighted(array).tolist() == (array * np.arange(6).reshape(2, 3)).tolist()


@pytest.mark.parametrize("name", WRITABLE)
def test_a_write_reaches_the_array(name):
    double_in_place(array := WRITABLE[name]())
    assert array.tolist() == (2 * grid()).tolist()


@pytest.mark.parametrize("name", UNWRITABLE)
def test_a_write_that_cannot_reach_the_array_is_refused(name):
    double_in_place(grid())
    array = UNWRITABLE[name]()
    with pytest.raises(RuntimeError, match="read-only"):
        double_in_place(array)
    assert array.tolist() == UNWRITABLE[name]().tolist()


def test_arrays_on_one_memory():
    @aotgrad.compile
    def write_then_read(a, b):
        a.add_(1)
        return b.sum()

    array = np.zeros(4)
    assert write_then_read(array, array).item() == 4
    assert write_then_read(array[1:], array[:3]).item() == 5
    with pytest.raises(RuntimeError, match="read-only"):
        write_then_read(array, array[::-1])
    assert array.tolist() == [1, 2, 2, 2]


@pytest.mark.parametrize(
    ("array", "complaint"),
    [
        (np.ones(2, complex), "complex128"),
        (np.ones(2, np.uint32), "uint32"),
        (np.ma.array([1, 2], mask=[0, 1]), "mask"),
    ],
)
def test_what_a_tensor_cannot_hold_is_refused(array, complaint):
    with pytest.raises(TypeError, match=complaint):
        weighted(array)


def test_keywords_tuples_and_nested_calls():
    Pair = collections.namedtuple("Pair", "left right")

    @aotgrad.compile(fullgraph=True)
    def pick(pair, names, *, mask):
        return aotgrad.where(mask, pair.left, pair.right[0]) * len(names[0])

    for number in (1, 2):
        pair = Pair(np.full(2, number, ml_dtypes.bfloat16), (np.array(5, np.float32),))
        result = pick(pair, np.array(["ab"]), mask=np.array([True, False]))
        assert (result.dtype, result.tolist()) == (aotgrad.bfloat16, [2 * number, 10])
    assert len(pick._replays) == 1
    assert aotgrad.compile(lambda: weighted(grid().T.copy().T))().tolist() == weighted(grid()).tolist()
    assert "f64[2, 3]" in weighted.dump(grid())


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@aotgrad.compile(fullgraph=True)
def value_and_gradient(x):
    gradient, value = aotgrad.func.grad_and_value(rosenbrock)(x)
    return value, gradient


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "CG", "Newton-CG", "TNC", "SLSQP", "trust-constr"])
def test_scipy_minimizes_it_with_one_compilation(method, native_only):
    found = scipy.optimize.minimize(value_and_gradient, np.full(3, 0.5), jac=True, method=method, tol=1e-12)
    np.testing.assert_allclose(found.x, 1, atol=1e-3)
    assert len(value_and_gradient._replays) == 1
    assert value_and_gradient(found.x)[0].dtype.type is np.float64  # which SciPy 1.18 reads


@pytest.mark.parametrize("convert", [aotgrad.from_numpy, aotgrad.tensor, aotgrad.as_tensor])
def test_a_function_that_converts_for_itself(convert):
    def objective(array):
        x = convert(array).requires_grad_()
        (value := rosenbrock(x)).backward()
        return value.item(), x.grad.numpy()

    compiled = aotgrad.compile(objective)
    for start in (0.5, 2.0):
        (value, gradient), point = compiled(np.full(3, start)), np.full(3, start)
        assert (value, gradient.tolist()) == (scipy.optimize.rosen(point), scipy.optimize.rosen_der(point).tolist())
