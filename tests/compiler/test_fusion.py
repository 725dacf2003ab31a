"""How many kernels a program takes, and where its temporaries live."""

import re
import weakref

import numpy as np
import pytest
from compiler_helpers import TARGETS, assert_compiles_exactly, f32, graph_of, normal, run_native, whole

import aotgrad
import aotgrad.nn.functional as F
from aotgrad.autograd import grad
from aotgrad.ir import ops
from aotgrad.ir.loops import plan_kernels
from aotgrad.ir.loops.tiles import tiling_of
from aotgrad.ir.passes import optimize
from aotgrad.runtime.allocator import Recycler, allocator_for


def leaves(*shapes):
    return [aotgrad.from_numpy(normal(*shape, seed=seed)).requires_grad_() for seed, shape in enumerate(shapes)]


def kernels(function, *tensors):
    """The text of each kernel, once the results have been held against eager's."""
    compiled = aotgrad.compile(function, fullgraph=True)
    for actual, expected in zip(compiled(*tensors), function(*tensors), strict=True):
        np.testing.assert_allclose(actual.detach().numpy(), expected.detach().numpy(), rtol=1e-4, atol=1e-4)
    return compiled.dump(*tensors, stage="kernels").split("\nkernel ")[1:]


def touching(shape, texts):
    """The kernels that have a buffer of this shape in main memory."""
    return [text for text in texts if re.search(rf"(input|output|workspace) \w+: f32{re.escape(str(shape))}", text)]


def test_a_pointwise_chain_through_views_is_one_loop():
    def chain(x, y):
        shared = (x.t()[1:] * 2 + y[:, None]).tanh()
        return (shared * shared).exp().t(), shared.t() - 1

    (kernel,) = kernels(chain, *(each.detach() for each in leaves((50, 71), (70,))))
    assert (kernel.count("for "), kernel.count("tanh("), kernel.count("workspace")) == (2, 1, 0)


def test_softmax_is_one_kernel_that_takes_each_exp_once():
    (kernel,) = kernels(lambda x: [x.softmax(1)], aotgrad.from_numpy(normal(64, 500)))
    assert (kernel.count("exp("), kernel.count("workspace")) == (1, 0)


def test_layer_norm_and_its_gradients_pass_over_memory_once():
    def step(x, weight, bias, y):
        loss = (F.layer_norm(x, (300,), weight, bias) * y).sum()
        return grad(loss, [x, weight, bias])

    (kernel,) = touching([256, 300], kernels(step, *leaves((256, 300), (300,), (300,), (256, 300))))
    assert "workspace" not in "".join(line for line in kernel.splitlines() if "[256, 300]" in line)


def test_cross_entropy_and_its_gradient_pass_over_memory_once():
    def step(x, labels):
        loss = F.cross_entropy(x, labels)
        return loss.detach(), *grad(loss, x)

    assert len(touching([64, 500], kernels(step, *leaves((64, 500)), aotgrad.arange(64) * 7))) == 1


def test_adam_updates_a_parameter_and_its_state_in_one_loop():
    (weight,) = leaves((300, 200))
    weight.grad = aotgrad.from_numpy(normal(300, 200, seed=9))
    optimizer = aotgrad.optim.Adam([weight], weight_decay=0.1)
    optimizer.step()
    texts = aotgrad.compile(lambda: optimizer.step()).dump(stage="kernels").split("\nkernel ")[1:]
    (kernel,) = touching([300, 200], texts)
    assert kernel.count("for ") == 1
    assert not re.search(r"(workspace|stack) \w+: f32\[300, 200\]", kernel)


def test_expensive_work_on_a_broadcast_operand_is_done_once():
    first, second = kernels(lambda x, y: [x * y.erf()], *(each.detach() for each in leaves((60, 100), (100,))))
    assert "erf(" in first
    assert "erf(" not in second


def test_a_doubling_chain_does_not_grow_exponentially():
    def chain(x):
        for _ in range(40):
            x = x.sin() + x.t()
            x = x * 0.4
        return [x]

    assert "".join(kernels(chain, aotgrad.from_numpy(normal(6, 6)))).count("sin(") == 40


def test_a_reduction_is_vectorized_along_its_long_axis():
    texts = kernels(lambda x: [x.sum(0)], aotgrad.from_numpy(whole(1000, 3)))
    assert re.search(r"for i0 < 3:\n +for i1 < 1000:", *texts)


def pair_energy(x, mass):
    delta = x[:, None] - x[None]
    energy = (mass[:, None] * mass * ((delta * delta).sum(-1) + 0.5).rsqrt()).mean()
    return energy.detach(), *grad(energy, x)


@pytest.mark.parametrize("coordinates", [2, 3, 7])
def test_all_pairs_and_their_gradient_take_one_sweep_over_adjacent_memory(coordinates):
    (kernel,) = (text for text in kernels(pair_energy, *leaves((101, coordinates), (101,))) if "rsqrt" in text)
    sweep = kernel[kernel.index("for i1 < 101:") :]
    assert sweep.count("for ") == 1
    assert "*i1" not in sweep
    assert not re.search(r"(workspace|stack) \w+: f32\[101, 101", kernel)


def test_an_operand_is_laid_out_again_after_it_is_updated():
    def twice(x, y):
        x[0] = 1
        before = (x[:, None] * y).sum(-1)
        x[1] = before[2, :3]
        return before, (y[:, None] * x).sum(-1), (y[:, None] + x).sum(0)

    assert_compiles_exactly(twice, whole(70, 3), whole(80, 3))


@pytest.mark.parametrize("reduce", [aotgrad.sum, aotgrad.amax])
def test_unrolled_columns_are_combined_across_parts(reduce):
    assert_compiles_exactly(lambda x: reduce(x, 0), whole(100_003, 3) + np.arange(3, dtype=np.float32))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("columns", [9, 16, 25])
def test_a_short_row_of_column_totals(columns, target):
    def totals(x):
        return ops.sum(x, dims=(0, 1), keepdim=False), ops.amax(x, dims=(1,), keepdim=False)

    x = whole(3, 700, columns)
    for actual, expected in zip(run_native(totals, x, target=TARGETS[target]), (x.sum((0, 1)), x.max(1)), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_a_loop_is_halved_sooner_beside_a_large_product():
    x, w = leaves((40, 300), (300, 200))
    assert not any("parallel parts" in each for each in kernels(lambda x: [x.tanh()], x))
    assert any("in 2 parallel parts" in each for each in kernels(lambda x, w: [x.tanh() @ w], x, w))


def test_column_totals_stay_in_float32_however_many_rows_there_are():
    (kernel, *_) = (
        each
        for each in plan_kernels(graph_of(lambda x: ops.sum(x, dims=(0,), keepdim=False), f32(10**6, 2048))).kernels
        if each.parts > 64
    )
    assert {buffer.type.dtype for buffer in kernel.buffers} == {aotgrad.float32}


def test_the_next_row_is_fetched_during_the_slowest_sweep():
    (kernel,) = kernels(lambda x: [x.softmax(1)], aotgrad.from_numpy(normal(300, 1000)))
    (sweep,) = (each for each in kernel.split("for ") if "prefetch" in each)
    assert "exp(" in sweep
    assert re.findall(r"prefetch (.*)", sweep) == ["in0[1000*i0 + i1 + 1000]", "out0[1000*i0 + i1]"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.float32, np.float64])
def test_transposes_go_through_tiles(dtype, target):
    x = whole(131, 67).astype(dtype)

    def transpose(x):
        return ops.permute(x, dims=(1, 0))

    np.testing.assert_array_equal(*run_native(transpose, x, target=TARGETS[target]), x.T)
    (kernel,) = plan_kernels(graph_of(transpose, x)).kernels
    assert tiling_of(*kernel.body).columns


def test_the_axis_that_a_permutation_reads_along_is_tiled_with_the_innermost():
    def reverse(x):
        return ops.permute(x, dims=(2, 1, 0))

    x = whole(20, 11, 30)
    np.testing.assert_array_equal(*run_native(reverse, x), x.T)
    (kernel,) = plan_kernels(graph_of(reverse, x)).kernels
    assert tiling_of(*kernel.body[0].body).columns


def test_a_sum_over_windows_finishes_each_total_before_the_next():
    def smooth(x):
        return [x.unfold(0, 19, 1).sum(-1)]

    (kernel,) = kernels(smooth, aotgrad.from_numpy(normal(50, 24)))
    assert re.search(r"for i0 < 32:\n.*for i1 < 19:\n +for i2 < 24:", kernel, re.DOTALL)


def test_a_flip_is_index_arithmetic():
    def flips(x):
        return x.flip(0, 1) + 1, x.flip(1) @ x.t().flip(1)

    assert_compiles_exactly(flips, whole(40, 77))
    assert not re.search(r"= (sub|add)\(i64", "".join(kernels(flips, aotgrad.from_numpy(whole(40, 77)))))


def test_a_row_reduction_reads_across_through_a_panel_of_whole_rows():
    def dots(x, y):
        return ops.sum(ops.mul(ops.add(ops.permute(x, dims=(1, 0)), y), y), dims=(1,), keepdim=False)

    x, y = whole(150, 37), whole(37, 150)
    np.testing.assert_array_equal(*run_native(dots, x, y), ((x.T + y) * y).sum(1))
    (kernel,) = plan_kernels(graph_of(dots, x, y)).kernels
    assert tiling_of(*kernel.body).columns is None


def test_merging_transposed_dimensions_needs_no_division():
    (kernel,) = kernels(lambda x: [x.transpose(0, 1).reshape(6, 80) + 1], aotgrad.from_numpy(normal(5, 6, 16)))
    assert "//" not in kernel


def powers(count):
    def function(x):
        result = x
        for _ in range(count):
            result = ops.matmul(result, x)
        return result

    return function


def test_the_workspace_does_not_grow_with_the_length_of_a_chain():
    short, long = (plan_kernels(optimize(graph_of(powers(count), f32(32, 32)))) for count in (3, 30))
    assert short.workspace_bytes == long.workspace_bytes == 2 * f32(32, 32).nbytes
    shuffle = np.eye(32, dtype=np.float32)[np.random.default_rng(0).permutation(32)]
    np.testing.assert_array_equal(*run_native(powers(30), shuffle), np.linalg.matrix_power(shuffle, 31))


def test_a_chain_of_updates_is_made_in_place():
    def rows(x):
        return [aotgrad.stack([x * scale for scale in range(2, 9)])]

    assert "workspace" not in "".join(kernels(rows, aotgrad.from_numpy(normal(100))))


def test_results_are_not_overwritten_by_later_calls():
    double = aotgrad.compile(lambda x: x * 2, fullgraph=True)
    views = [double(aotgrad.full((200, 200), float(value)))[5].numpy() for value in range(10)]
    assert [view[0] for view in views] == [2 * value for value in range(10)]


def test_the_memory_of_a_dropped_result_is_used_again():
    allocate = allocator_for(aotgrad.float32, (200, 200), (200, 1), Recycler(), row_major=None)
    block = weakref.ref(allocate().base)
    assert allocate().base is block()


def test_adding_a_product_to_a_slice_rounds_twice():
    assert_compiles_exactly(lambda x, y: x[1:].add_(y * y), normal(101), normal(100))


def test_a_gather_whose_position_is_the_same_in_every_lane():
    x = aotgrad.tensor([1.0, 5.0, 2.0, 9.0] * 20)[:3].expand(40, 3)
    assert aotgrad.compile(lambda x: x.max(1).values)(x).tolist() == [5] * 40


def swap(x, y):
    old = x.clone()
    x.copy_(y)
    return y.copy_(old)


HAZARDS = {
    "swap": swap,
    "transpose in place": lambda x, y: x.copy_(x.t().clone()),
    "transpose in tiles": lambda x, y: x.repeat(3, 2).t() + y.repeat(2, 3),
    "shift in place": lambda x, y: x[1:].copy_(x[:-1] + 1),
    "subtract own row": lambda x, y: x.sub_(x[3].clone()),
    "subtract own column totals": lambda x, y: x.sub_(x.sum(0)),
    "read across after a write": lambda x, y: y.t() * x.add_(y).t() + y.mul_(2),
    "reshape last": lambda x, y: (x + y).reshape(4, -1, 5),
}


@pytest.mark.parametrize("name", HAZARDS)
def test_fusion_keeps_reads_and_writes_in_order(name):
    assert_compiles_exactly(HAZARDS[name], whole(70, 70), whole(70, 70, seed=1))
