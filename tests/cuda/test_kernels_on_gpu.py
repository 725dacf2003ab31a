"""Sizes at which each way of scheduling a kernel is chosen, with edges that no block or vector fits."""

import re
from importlib import import_module

import mpmath
import numpy as np
import pytest
from compiler_helpers import assert_identical, normal, whole
from gpus import fetched, on_each_gpu, sweep
from sweeps import ALL_ROWS

import aotgrad
import aotgrad.nn.functional as F
from aotgrad.ir.grids import plan_grids
from aotgrad.ir.text.parser import parse_graphs


def both(gpu, function, *arrays, dynamic=None):
    """The results, compiled for the GPU and eager on the CPU."""

    def listed(results):
        return results if isinstance(results, tuple) else [results]

    found = aotgrad.compile(function, fullgraph=True, dynamic=dynamic)(*(aotgrad.tensor(x, device=gpu) for x in arrays))
    expected = function(*map(aotgrad.tensor, arrays))
    return [(fetched(a, gpu).numpy(), b.detach().numpy()) for a, b in zip(listed(found), listed(expected), strict=True)]


def assert_exact(gpu, function, *arrays, dynamic=None):
    for found, expected in both(gpu, function, *arrays, dynamic=dynamic):
        np.testing.assert_array_equal(found, expected, strict=True)


SHAPES = [(1, 70001), (3, 20000), (130, 7), (37, 96), (5, 1030), (2, 4096), (1100, 3), (700, 36)]


@sweep("shape", SHAPES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_reductions_along_across_and_over_all(gpu, shape, dynamic):
    def reductions(x):
        wide, flags = x.long(), x > 3
        return x.sum(1), x.sum(0), x.sum(), x.double().amax(1), wide.sum(0), wide.amin(), flags.any(1), x.argmax(1)

    assert_exact(gpu, reductions, whole(*shape), dynamic=dynamic)


@sweep("shape", [(3, 20000), (67, 50), (70, 256), (5, 1030), (2, 9001), (3, 4, 5, 64)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_fused_rows_forward_and_backward(gpu, shape, dynamic):
    def step(x, gain, upstream):
        x, gain = x.clone().requires_grad_(), gain.clone().requires_grad_()
        y = F.layer_norm(x, shape[-1:], gain).log_softmax(-1)
        return y.detach(), *aotgrad.autograd.grad((y * upstream).sum(), (x, gain))

    arrays = (normal(*each, dtype=np.float64, seed=seed) for seed, each in enumerate((shape, shape[-1:], shape)))
    for found, expected in both(gpu, step, *arrays, dynamic=dynamic):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


@on_each_gpu
def test_a_row_that_is_updated_in_place_and_read_in_another_order(gpu):
    def update(x, scale):
        scale.add_(x.sum(1))
        x.copy_((x * scale[:, None]).flip(1) - x.amax(1, keepdim=True))
        return x + 0, scale + 0

    for width in (64, 1000):
        assert_exact(gpu, update, whole(70, width), whole(70))


@on_each_gpu
def test_a_total_of_values_that_each_row_works_out(gpu):
    assert_exact(gpu, lambda x: (x.amax(2) * 2).sum(1), whole(3, 5, 200))
    assert_exact(gpu, lambda x: (x.amax(1) * x.sum(1)).sum(), whole(70, 200))


@on_each_gpu
def test_a_long_sum_does_not_drift(gpu):
    x = aotgrad.full((1 << 18,), 0.1, device=gpu)
    assert x.sum().item() == pytest.approx(float(np.float32(0.1)) * (1 << 18), rel=1e-6)


@sweep("sizes", [(1, 1, 300), (17, 33, 19), (64, 64, 32), (70, 130, 37), (5, 9, 2100), (200, 1, 50)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_products_in_every_layout(gpu, sizes, dtype):
    m, n, k = sizes

    def products(a, b, a_t, b_t):
        return a @ b, a_t.T @ b, a @ b_t.T + a_t.T @ b_t.T

    shapes = (m, k), (k, n), (k, m), (n, k)
    assert_exact(gpu, products, *(whole(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)))


@on_each_gpu
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_largest_tiles_over_a_batch(gpu, dynamic, monkeypatch):
    monkeypatch.setattr("aotgrad.ir.grids.products._ENOUGH_BLOCKS", 1)
    assert_exact(gpu, aotgrad.matmul, whole(2, 131, 21), whole(21, 132), dynamic=dynamic)


@sweep("sizes", [(128, 64, 24), (68, 132, 12)])
def test_the_largest_tiles_load_vectors_in_every_layout(gpu, sizes, monkeypatch):
    monkeypatch.setattr("aotgrad.ir.grids.products._ENOUGH_BLOCKS", 1)
    m, n, k = sizes
    arrays = [whole(*shape, seed=seed) for seed, shape in enumerate([(m, k), (k, n), (k, m), (n, k)])]

    def products(a, b, a_t, b_t):
        return a @ b, a_t.T @ b_t.T

    assert_exact(gpu, products, *arrays)
    assert set(re.findall(r"ld\.global\.(\S+)", "".join(kernels_of(products, *arrays)))) == {"v4.b32"}


@sweep("depth", [1024, 1030])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_deep_product_is_cut_into_many_pieces(gpu, depth, dynamic, monkeypatch):
    """The last pieces of the second are empty."""
    monkeypatch.setattr("aotgrad.ir.grids.products._SHALLOWEST_PIECE", 32)
    assert_exact(gpu, lambda a, b: a.T @ b + 1, whole(depth, 12), whole(depth, 20, seed=1), dynamic=dynamic)


def plan_of(function, *arrays):
    text = aotgrad.compile(function).dump(*map(aotgrad.tensor, arrays), stage="optimized")
    return plan_grids(*parse_graphs(text)).kernels


@on_each_gpu
def test_neighbouring_threads_take_neighbouring_columns_in_every_stage(gpu, monkeypatch):
    monkeypatch.setattr(import_module("aotgrad.ir.grids.schedule"), "_WORTH_A_LAUNCH", 1 << 12)

    def statistics(x, running):
        peak = x.amax(0)
        return running.add_((x - peak).sum(0) * 2) + 0, peak + 1

    arrays = whole(200, 64), whole(64)
    assert_exact(gpu, statistics, *arrays)
    wide = [grid for grid in plan_of(statistics, *arrays) if any(each.name == "in0" for each in grid.buffers)]
    assert len(wide) == 2 and all(grid.teams.are_interleaved for grid in wide)


@on_each_gpu
def test_small_twins_share_a_launch_unless_one_needs_another(gpu):
    def update(*tensors):
        for weight, gradient in zip(tensors[:3], tensors[3:], strict=True):
            weight.sub_(gradient * gradient.sum())
        return tuple(each + 0 for each in tensors[:3])

    def chain(x):
        for _ in range(4):
            x = x.sign().cumsum(0)
        return x

    arrays = [whole(1500, seed=seed) for seed in range(6)]
    assert_exact(gpu, update, *arrays)
    assert [len(each.twins) for each in plan_of(update, *arrays)] == [3, 3]
    assert_exact(gpu, chain, arrays[0])
    assert len(plan_of(chain, arrays[0])) == 8 and len(kernels_of(chain, arrays[0])) == 2


@on_each_gpu
def test_twins_may_differ_in_alignment(gpu):
    base = whole(600)
    views = [aotgrad.tensor(base, device=gpu)[start : start + 256] for start in (0, 301)]
    results = aotgrad.compile(lambda x, y: (x * 2, x.cumsum(0), y * 2))(*views)
    assert [each.tolist() for each in results[::2]] == [(2 * base[at : at + 256]).tolist() for at in (0, 301)]


def kernels_of(function, *arrays):
    return aotgrad.compile(function).dump(*map(aotgrad.tensor, arrays), stage="ptx").split(".entry")[1:]


def layer(x, w, bias):
    return (x @ w + bias).relu()


def update_of_an_operand(x, w, bias):
    return x.copy_((x @ w).relu()) + 0


# With how many distinct kernels each takes.
EPILOGUES = {
    "layers": (lambda x, w, bias: layer(layer(x, w, bias), w, bias), 1),
    "result wanted too": (lambda x, w, bias: (y := x @ w, y > bias, y.long()), 1),
    "sum of products": (lambda x, w, bias: (x @ w + x @ w.T) * bias, 2),
    "heads merged": (lambda x, w, bias: (x.view(2, 20, -1) @ w.expand(2, -1, -1)).transpose(0, 1).contiguous(), 1),
    "operand made later": (lambda x, w, bias: (x @ w) * x.cumsum(1), 2),
    "update": (lambda x, w, bias: w.sub_(x.T @ x * bias) + 0, 1),
    "update of an operand": (update_of_an_operand, 2),
    "result read twice over": (lambda x, w, bias: (y := x @ w) - y.flip(0), 2),
}


@sweep("name", EPILOGUES)
def test_a_product_finishes_the_pointwise_work_on_its_result(gpu, name):
    function, count = EPILOGUES[name]
    for width in (36, 35) if ALL_ROWS or name == "layers" else (36,):
        arrays = whole(40, width), whole(width, width, seed=1), whole(width, seed=2)
        assert_exact(gpu, function, *arrays)
    assert len(kernels_of(function, *arrays)) == count


@on_each_gpu
def test_an_epilogue_over_the_largest_tiles_with_sizes_that_vary(gpu, monkeypatch):
    monkeypatch.setattr("aotgrad.ir.grids.products._ENOUGH_BLOCKS", 1)
    assert_exact(gpu, layer, whole(131, 9), whole(9, 132), whole(132), dynamic=True)


@on_each_gpu
def test_an_epilogue_writes_no_input_before_a_check_that_fails(gpu):
    def function(x, w, index):
        change = x.T @ x
        picked = x[index]
        return picked, w.sub_(change)

    w = aotgrad.zeros(35, 35, device=gpu)
    with pytest.raises(IndexError):
        aotgrad.compile(function)(aotgrad.ones(40, 35, device=gpu), w, aotgrad.tensor([40], device=gpu))
    assert not w.cpu().any()


@sweep("dynamic", [False, True])
def test_transposes_go_through_shared_memory(gpu, dynamic):
    def transposes(x, y):
        narrow = (x > 0).mT.contiguous(), x.half().mT.contiguous().float()
        return x.permute(2, 0, 1).contiguous(), (y + x.mT * x.double().mT).contiguous(), *narrow

    assert_exact(gpu, transposes, whole(2, 33, 70), whole(2, 70, 33, seed=1), dynamic=dynamic)
    (kernel,) = kernels_of(lambda x: x.T.contiguous(), whole(33, 70))
    assert "st.shared" in kernel


@on_each_gpu
def test_an_operand_that_many_products_share_is_transposed_by_many_threads(gpu):
    def steps(x, w):
        for _ in range(3):
            x = (x @ w.T).sign()
        return x

    arrays = whole(16, 64), whole(64, 64, seed=1)
    assert_exact(gpu, steps, *arrays)
    assert all(".maxntid 32" not in each for each in kernels_of(steps, *arrays))


@sweep("options", [(1, 1, 1), (2, 0, 1), (1, 2, 2)])
def test_convolution_and_its_gradients(gpu, options):
    stride, padding, groups = options

    def step(x, weight):
        x, weight = x.clone().requires_grad_(), weight.clone().requires_grad_()
        y = F.conv2d(x, weight, None, stride, padding, 1, groups)
        return y.detach(), *aotgrad.autograd.grad(y, (x, weight), y.detach().sign())

    assert_exact(gpu, step, whole(2, 8, 9, 11), whole(12, 8 // groups, 3, 3))


@sweep("shape", [(500,), (300, 5), (40, 300), (1100, 2)])
def test_scatters_keep_the_order_of_eager(gpu, shape):
    """So even sums of floats have the same bits, on every run."""

    def scatters(x, index, new):
        spread = index.view(-1, *[1] * (x.ndim - 1)).expand_as(new)
        return x.index_add(0, index, new), x.index_put((index,), new), x.scatter_reduce(0, spread, new, "amax")

    index = np.random.default_rng(0).integers(7, size=shape[0])
    assert_exact(gpu, scatters, normal(7, *shape[1:]), index, normal(*shape))


@sweep("dynamic", [False, True])
def test_a_scatter_sorts_many_indices(gpu, dynamic, monkeypatch):
    monkeypatch.setattr("aotgrad.ir.grids.scatters._LONGEST_EXPECTED", 16)
    monkeypatch.setattr("aotgrad.ir.grids.scatters._LONGEST_UNSORTED", 16)

    def scatters(table, tokens, upstream):
        table = table.clone().requires_grad_()
        (gradient,) = aotgrad.autograd.grad(F.embedding(tokens, table), table, upstream)
        return gradient, table.detach().T.scatter_add(1, tokens.view(-1, 3).T, upstream.flatten(0, 1)[: len(tokens)].T)

    arrays = normal(30, 3), np.random.default_rng(0).integers(29, size=(70, 3)), normal(70, 3, 3)
    assert_exact(gpu, scatters, *arrays, dynamic=dynamic)
    assert dynamic or len(kernels_of(scatters, *arrays)) > 10


@sweep("shape", [(3, 5), (70, 33), (2, 1500), (1, 9000)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_scans_sorts_and_searches(gpu, shape, dynamic):
    def routines(x):
        ordered = x.sort(1)
        totals = x.cumsum(1), x.long().cumsum(1), x.flip(1).cumsum(1), x.cumsum(0)
        return *totals, *ordered, aotgrad.searchsorted(ordered.values, x), *x.cummax(1)

    assert_exact(gpu, routines, whole(*shape), dynamic=dynamic)


@on_each_gpu
def test_views_that_are_not_aligned(gpu):
    compiled, x = aotgrad.compile(lambda x, y: y.add_(x * 2).sum(), dynamic=False), whole(300)
    for start in (0, 1, 4, 2):
        target = aotgrad.zeros(260, device=gpu)
        total = compiled(aotgrad.tensor(x, device=gpu)[start : start + 256], target[start : start + 256])
        assert total.item() == 2 * x[start : start + 256].sum()
        np.testing.assert_array_equal(target.cpu().numpy(), np.pad(2 * x[start : start + 256], (start, 4 - start)))


@on_each_gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_what_the_cpu_takes_from_libm(gpu, dtype):
    limits, generator = np.finfo(dtype), np.random.default_rng(0)
    exponents = generator.integers(limits.minexp - limits.nmant, limits.maxexp, (2, 400))
    x, y = np.ldexp(generator.uniform(-1, 1, (2, 400)), exponents).astype(dtype)
    x[:4], y[:6] = (np.inf, np.nan, limits.max, -0.0), (1, 1, limits.smallest_subnormal, 1, 0, np.inf)
    if dtype is np.float64:
        x[6] = 6381956970095103 * 2.0**797  # no double is closer to a multiple of pi / 2
    sines, cosines, remainders = both(gpu, lambda x, y: (x.sin(), x.cos(), x.fmod(y)), x, y)
    assert_identical(*remainders)
    for (found, _), exact in ((sines, mpmath.sin), (cosines, mpmath.cos)):
        np.testing.assert_allclose(found, [float(exact(float(each))) for each in x], rtol=3 * limits.eps)


@on_each_gpu
@pytest.mark.parametrize("name", ["float16", "bfloat16", "uint8", "int8", "int16", "bool"])
def test_narrow_dtypes(gpu, name):
    def program(x, y):
        x, y = (each.to(getattr(aotgrad, name)) for each in (x, y))
        results = x + y, x * y, aotgrad.maximum(x, y), x < y, x.sum(1), x.amax(0), aotgrad.where(x == y, x, y.flip(1))
        return tuple(each.double() for each in results)

    assert_exact(gpu, program, abs(whole(6, 64)) * 7.3, abs(whole(6, 64, seed=1)) * 7.3)


@on_each_gpu
def test_the_first_offender_is_reported_and_nothing_is_written(gpu):
    index = aotgrad.zeros(3000, dtype=aotgrad.int64)
    index[[700, 701, 2999]] = aotgrad.tensor([-(2**62) - 5, 9, 2**40])
    x, index = aotgrad.ones(4, device=gpu), index.to(gpu)

    def function(x, index):
        return x.add_(x[index].sum())

    for run in (function, function, aotgrad.compile(function)):
        with pytest.raises(IndexError, match=f"index {-(2**62) - 5} is out of bounds"):
            run(x, index)
        assert x.tolist() == [1] * 4 and x._version == 0
    assert function(x, index * 0).tolist() == [3001] * 4


@on_each_gpu
def test_a_check_that_fails_within_a_loop_ends_it(gpu):
    def chase(table, start):
        return aotgrad.while_loop(lambda at: at != 0, lambda at: (table[at],), (start,))[0]

    def walk(table, start):
        return aotgrad.scan(lambda at, _: (table[at], None), start, length=9)[0]

    table = aotgrad.tensor([0, 2, 77, 0], device=gpu)
    for function in (chase, walk):
        compiled = aotgrad.compile(function)
        assert compiled(table, aotgrad.tensor(3, device=gpu)).item() == 0
        with pytest.raises(IndexError, match="index 77 "):
            compiled(table, aotgrad.tensor(1, device=gpu))


@on_each_gpu
def test_random_numbers_are_those_of_the_cpu(gpu):
    def draws(device):
        x = aotgrad.ones(300, device=device)
        return F.dropout(x, 0.3), aotgrad.rand_like(x), aotgrad.randint(9, (70,), device=device), x.clone().uniform_()

    aotgrad.manual_seed(5)
    expected = [each.tolist() for _ in range(3) for each in draws("cpu")]
    for function in (draws, aotgrad.compile(draws, fullgraph=True)):
        aotgrad.manual_seed(5)
        assert [fetched(each, gpu).tolist() for _ in range(3) for each in function(gpu)] == expected
