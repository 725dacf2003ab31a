"""The matrix product, on whole numbers, so that the only right answer is the exact one."""

import ctypes
import dataclasses
import functools
import itertools
import mmap

import numpy as np
import pytest
from compiler_helpers import TARGETS, assert_identical, graph_of, normal, run_native, whole

from aotgrad.codegen import gemm, jit
from aotgrad.codegen.gemm.parts import Grid
from aotgrad.codegen.program import Program
from aotgrad.ir import ops
from aotgrad.ir.graph import Output
from aotgrad.ir.loops import plan_kernels
from aotgrad.ir.loops.form import Product
from aotgrad.ir.passes import optimize
from aotgrad.runtime import allocator, dtypes

LAYOUTS = {
    "rows": lambda x: x.copy(),
    "columns": lambda x: x.mT.copy().mT,
    "padded": lambda x: np.concatenate([x, x[..., :3]], -1)[..., : x.shape[-1]],
    "spaced": lambda x: x.repeat(2, -1).repeat(3, -2)[..., ::3, ::2],
    "repeated": lambda x: np.broadcast_to(x[..., :1, :].copy(), x.shape),
}


def routine(target, dtype):
    """The shared routine itself, which needs no compiling for each shape."""
    element = dtypes.from_numpy(dtype)
    native = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 14)(jit._gemm_symbols(target, element)[gemm.symbol(element)])
    scratch = allocator.aligned_bytes(gemm.SCRATCH_BYTES)

    def multiply(a, b, c, add=False, block_depth=288):
        left, right, out = ([x.ctypes.data, *(step // x.itemsize for step in x.strides)] for x in (a, b, c))
        walks = [np.array([0, 0, stride]) for stride in left[1:]]
        operands = left[0], *(each.ctypes.data for each in walks), *right, *out[:2]
        native(*c.shape, len(b), block_depth, *operands, add, scratch.ctypes.data)

    return multiply


def assert_multiplies(multiply, a, b):
    frame = np.full((a.shape[0] + 2, b.shape[1] + 2), 777, a.dtype)
    expected = frame.copy()
    expected[1:-1, 1:-1] = a @ b
    multiply(a, b, frame[1:-1, 1:-1])
    assert np.array_equal(frame, expected), (a.shape, a.strides, b.shape, b.strides)
    expected[1:-1, 1:-1] *= 2
    multiply(a, b, frame[1:-1, 1:-1], add=True)
    assert np.array_equal(frame, expected), (a.shape, a.strides, b.shape, b.strides)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
class TestRoutine:
    def test_every_shape_of_ragged_tile(self, dtype, target):
        multiply = routine(TARGETS[target], dtype)
        for m, n, layout in itertools.product(range(1, 14), range(1, 70), ["rows", "columns"]):
            k = 1 + (m + n) % 9
            assert_multiplies(multiply, *(LAYOUTS[layout](whole(*shape, dtype=dtype)) for shape in ((m, k), (k, n))))

    def test_every_pair_of_layouts_across_block_edges(self, dtype, target):
        multiply = routine(TARGETS[target], dtype)
        shapes = [(7, 19, 0), (97, 33, 5), (5, 257, 3), (13, 288, 7), (8, 21, 289), (199, 531, 601)]
        for (m, n, k), left, right in itertools.product(shapes, LAYOUTS.values(), LAYOUTS.values()):
            assert_multiplies(multiply, left(whole(m, k, dtype=dtype)), right(whole(k, n, dtype=dtype)))

    def test_deep_blocks(self, dtype, target):
        multiply = functools.partial(routine(TARGETS[target], dtype), block_depth=1024)
        for k, layout in itertools.product([1024, 1025], [LAYOUTS["rows"], LAYOUTS["columns"]]):
            assert_multiplies(multiply, layout(whole(103, k, dtype=dtype)), layout(whole(k, 331, dtype=dtype)))

    def test_shallow_blocks(self, dtype, target):
        multiply = functools.partial(routine(TARGETS[target], dtype), block_depth=8)
        for m, n in itertools.product([1, 7], [300, 9301]):
            assert_multiplies(multiply, whole(m, 21, dtype=dtype), whole(21, n, dtype=dtype))

    def test_nothing_past_an_operand_is_read(self, dtype, target):
        def before_a_closed_page(x):
            block = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(block.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
            placed = block[mmap.PAGESIZE - x.nbytes : mmap.PAGESIZE].view(dtype).reshape(x.shape)
            placed[...] = x
            return placed

        multiply = routine(TARGETS[target], dtype)
        for n in (19, 32, 71):
            a, b, c = (before_a_closed_page(whole(*shape, dtype=dtype)) for shape in ((7, 5), (5, n), (7, n)))
            for left, right in itertools.product([a, before_a_closed_page(a.T).T], [b, before_a_closed_page(b.T).T]):
                multiply(left, right, c)
                np.testing.assert_array_equal(c, a @ b)

    def test_a_nan_stays_in_its_row_and_column(self, dtype, target):
        a, b, c = whole(13, 300, dtype=dtype), whole(300, 21, dtype=dtype), np.empty((13, 21), dtype)
        a[12, 5], b[7, 20] = np.nan, np.inf
        routine(TARGETS[target], dtype)(a, b, c)
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(c, (a[:, :, None] * b).sum(1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize(
    ("batch", "m", "k", "n"),
    [
        ((), 3, 5, 7),
        ((), 1, 301, 67),
        ((), 67, 301, 1),
        ((), 67, 1, 301),
        ((), 131, 77, 203),
        ((2, 3), 23, 29, 31),
        ((0,), 23, 29, 31),
        ((), 0, 40, 50),
        ((), 40, 0, 50),
        ((), 40, 50, 0),
    ],
)
def test_compiled_products(batch, m, k, n, dtype):
    a, b = whole(*batch, m, k, dtype=dtype), LAYOUTS["columns"](whole(*batch, k, n, dtype=dtype))
    assert_identical(*run_native(ops.matmul, a, b), a @ b + dtype(0))


@pytest.mark.parametrize(("layout", "products"), [("rows", 1), ("columns", 0)])
def test_one_row_takes_the_routine_unless_it_makes_dot_products(layout, products):
    a, b = whole(1, 300), LAYOUTS[layout](whole(300, 500))
    kernels = plan_kernels(optimize(graph_of(ops.matmul, a, b))).kernels
    assert sum(isinstance(each, Product) for each in kernels) == products
    np.testing.assert_array_equal(*run_native(ops.matmul, a, b), a @ b)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("batch", "m", "k", "n", "layout"),
    [((), 16, 16, 16, "rows"), ((), 23, 17, 29, "columns"), ((9,), 41, 33, 3, "spaced"), ((2, 5), 3, 41, 11, "padded")],
)
def test_small_products_need_no_routine(batch, m, k, n, layout, dtype, target):
    a, b = LAYOUTS[layout](whole(*batch, m, k, dtype=dtype)), LAYOUTS["padded"](whole(*batch, k, n, dtype=dtype))
    plan = plan_kernels(optimize(graph_of(ops.matmul, a, b)))
    assert [type(each) for each in plan.kernels] == [Product]
    assert not Program(plan, TARGETS[target]).product_dtypes
    np.testing.assert_array_equal(*run_native(ops.matmul, a, b, target=TARGETS[target]), a @ b)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("m", "n"), [(2, 64), (7, 64), (13, 16), (29, 32), (64, 64)])
def test_the_strips_of_a_small_product_cover_each_row_once(m, n, target):
    def total(a, b, c, d):
        return ops.add(ops.matmul(a, b), ops.matmul(c, d))

    a, b, c, d = whole(m, 64), whole(64, n), whole(m, 63), whole(63, n)
    assert not Program(plan_kernels(optimize(graph_of(total, a, b, c, d))), TARGETS[target]).product_dtypes
    np.testing.assert_array_equal(*run_native(total, a, b, c, d, target=TARGETS[target]), a @ b + c @ d)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("n", [13, 16, 37])
def test_small_products_add_up_where_their_vectors_overlap(n, target):
    def total(a, b, c, d):
        return ops.add(ops.matmul(a, b), ops.matmul(c, d))

    a, b, c, d = whole(43, 17), whole(17, n), whole(43, 19), whole(19, n)
    np.testing.assert_array_equal(*run_native(total, a, b, c, d, target=TARGETS[target]), a @ b + c @ d)


def test_views_are_multiplied_where_they_lie():
    def window(x, y):
        rows = ops.slice(x, dim=1, start=3, length=40, step=2)
        return ops.matmul(rows, ops.expand(ops.swap_last(y), shape=(3, 50, 60)))

    x, y = whole(3, 90, 50), whole(60, 50)
    assert [type(each) for each in plan_kernels(optimize(graph_of(window, x, y))).kernels] == [Product]
    np.testing.assert_array_equal(*run_native(window, x, y), x[:, 3:83:2] @ y.T)


@pytest.mark.parametrize(
    ("m", "k", "n", "layout", "grid"),
    [
        (30, 100, 400, "rows", (2, 1)),  # b is not packed
        (30, 100, 400, "columns", (1, 2)),
        (300, 200, 400, "rows", (2, 2)),  # spare parts
        (200, 1000, 600, "rows", (1, 8)),  # deep blocks are narrow anyway
    ],
)
def test_how_two_cores_share_a_product(m, k, n, layout, grid):
    (product,) = plan_kernels(optimize(graph_of(ops.matmul, whole(m, k), LAYOUTS[layout](whole(k, n))))).kernels
    target = dataclasses.replace(TARGETS["host"], features="+avx2,+fma", triple="x86_64", cache_bytes=1 << 19)
    assert Grid.of(product, target, 2) == grid


def test_a_result_can_be_column_major():
    a, b = whole(40, 50), whole(50, 60)
    graph = graph_of(ops.matmul, a, b)
    graph.outputs = [Output(graph.outputs[0].value, (1, 40))]
    (result,) = jit.Executable(graph)(a, b)
    assert result.flags.f_contiguous
    np.testing.assert_array_equal(result, a @ b)


@pytest.mark.parametrize(
    ("m", "k", "n"), [(301, 700, 211), (101, 1100, 300), (37, 150, 211), (19, 2500, 37), (8, 400, 700), (1, 400, 700)]
)
def test_the_number_of_cores_does_not_change_a_bit(m, k, n):
    a, b = normal(m, k), normal(k, n)
    first, *others = (
        run_native(ops.matmul, a, b, target=dataclasses.replace(TARGETS["host"], cores=cores))[0]
        for cores in (1, 3, 64)
    )
    np.testing.assert_allclose(first, a.astype(float) @ b, atol=2e-4)
    for other in others:
        assert_identical(other, first)
