"""A seeded slice of the random programs. `tools/fuzz.py` runs long sweeps, and shrinks what fails."""

import math
from dataclasses import replace

import pytest
from agreement import assert_agree
from compiler_helpers import assert_compiles_exactly, whole
from compiler_settings import Settings
from full_writer import FORMS, FullWriter
from operator_table import CASES
from program_writer import Writer, generate
from random_programs import Argument, Program, gradients
from trials import ROUTES, Trial

import aotgrad
from aotgrad.ir import ops
from aotgrad.ir.op import OPS
from aotgrad.ir.passes import optimize
from aotgrad.ir.text.parser import parse_graphs

# These exist only within a job of several processes, where tests/distributed compares them with eager mode.
COLLECTIVES = {"collective", "after"}


@pytest.mark.parametrize("seed", range(len(FORMS)))
def test_each_form(seed):
    Trial.drawn(seed).run()


@pytest.mark.parametrize("seed", [2, 3])
@pytest.mark.parametrize("route", ROUTES)
def test_long_programs_on_each_route(route, seed):
    Trial.drawn(100 * list(ROUTES).index(route) + seed, route, Writer).run()


def observe(program, function):
    """Unlike in a trial, an unused leaf gets no gradient, and not zeros."""
    tensors, blocks = program.inputs()
    results = function(*tensors)
    if program.gradients == "outside":
        results = [*results, *gradients(results, [each for each in tensors if each.requires_grad])]
    return [each.detach().numpy() for each in results] + blocks


@pytest.mark.parametrize("seed", range(12))
def test_a_second_call_leaves_the_first_results_alone(seed):
    program = generate(seed)
    compiled = aotgrad.compile(program.function(), fullgraph=True)
    found = observe(program, compiled)
    observe(replace(program, seed=seed + 1), compiled)
    assert_agree(program, found, observe(program, program.function()))


@pytest.mark.parametrize("seed", range(12, 16))
def test_a_second_call_in_another_layout(seed):
    program = generate(seed)
    compiled = aotgrad.compile(program.function(), fullgraph=True)
    for each in program, replace(program, arguments=[replace(x, step=x.step + 1) for x in program.arguments]):
        assert_agree(each, observe(each, compiled), observe(each, each.function()))


def ops_in(graph):
    for node in graph:
        yield node.op.name
        for body in node.attrs["bodies"] if isinstance(node.op, ops.Control) else ():
            yield from ops_in(body.graph)


def test_the_programs_hold_every_primitive():
    missing = OPS.keys() - COLLECTIVES - {case.name for case in CASES if not case.in_pytorch}  # they run there too
    for seed in (turn * len(FORMS) + number for turn in (0, 3, 6) for number in range(len(FORMS))):
        program = generate(seed, writer=FullWriter)
        (graph,) = parse_graphs(aotgrad.compile(program.function()).dump(*program.inputs()[0], stage="captured"))
        missing -= {*ops_in(graph), *ops_in(optimize(graph))}
        if not missing:
            return
    pytest.fail(f"add a form for {sorted(missing)} to full_writer.py")


# What sweeps have found


def test_a_row_that_an_outer_loop_rewrites_is_not_laid_over_its_operand():
    lowered = "ir.loops.placement._INLINED_DEPTH", "ir.loops.workspace._LARGE_BYTES"
    Trial(generate(124, symbolic=True), "library", Settings(lowered=lowered)).run()


def test_a_sum_of_products_is_not_computed_again_from_terms_that_it_overwrote():
    arguments = [Argument(name, "float64", (17, 17), (0, 1), 1, True, False) for name in ("x0", "x1")]
    lines = ["v0 = x0 @ x1 + x1 @ x0", "v1 = v0.sum(0).cumsum(0)", "v2 = v0 * v1"]
    lowered = (
        "ir.passes.plain_products._SMALL_PRODUCT",
        "ir.loops.recompute._LARGE_BYTES",
        "ir.loops.recompute._LONG_WAIT",
    )
    Trial(Program(0, arguments, lines, ["v2"]), "fixed", Settings(lowered=lowered)).run()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_work_that_leaves_a_loop_is_still_done_in_float32(dtype):
    arguments = [Argument("x0", dtype, (3, 2, 4), (0, 1, 2), 1, True, False)]
    lines = ["v0 = x0[0].mT * 2", "v1 = T.scan(lambda c, r: (c, r @ v0), v0, x0)[1]"]
    Trial(Program(0, arguments, lines, ["v1"], exact=["v1"]), "fixed", Settings()).run()


def test_loops_of_different_lengths_do_not_share_a_quotient_of_their_positions():
    def function(x):
        doubled = aotgrad.nn.functional.interpolate(x[None, None], scale_factor=2)
        return aotgrad.nn.functional.avg_pool2d(doubled, 2, 1), aotgrad.cat([doubled * 0, doubled], 2)

    assert_compiles_exactly(function, whole(2, 2))


def test_second_derivatives_of_a_scattered_product_where_pytorch_is_no_reference():
    def function(x):
        return x.scatter_reduce(0, aotgrad.tensor([0, 0, 2]), x / 8 + 1, "prod")

    assert aotgrad.autograd.gradgradcheck(function, aotgrad.tensor([1e-4, -1, 2]).double().requires_grad_())


@pytest.mark.parametrize("dtype", [aotgrad.uint8, aotgrad.float32])
def test_atan2_of_two_dtypes_where_pytorch_is_no_reference(dtype):
    """Its derivative squares each operand in that operand's own dtype."""
    x, y = aotgrad.tensor([1.5], dtype=aotgrad.float64, requires_grad=True), aotgrad.tensor([100.3]).to(dtype)
    (slope,) = aotgrad.autograd.grad(x.atan2(y), x)
    assert slope.item() == pytest.approx(y.item() / (1.5**2 + y.item() ** 2), rel=1e-14)


def test_an_infinity_where_pytorch_is_no_reference():
    row, kernel = aotgrad.tensor([[[1, 2, 3, math.inf]]]).bfloat16(), aotgrad.tensor([[[-1, 1]]]).bfloat16()
    assert aotgrad.nn.functional.conv1d(row, kernel, dilation=2).tolist() == [[[2, math.inf]]]
    assert aotgrad.nn.functional.gelu(aotgrad.tensor([math.inf, 0, 0])).tolist() == [math.inf, 0, 0]


def test_third_derivatives_of_layer_norm_where_pytorch_is_no_reference():
    weights = aotgrad.tensor([0.3, -1, 2], dtype=aotgrad.float64)

    def second_derivative(x):
        y = aotgrad.nn.functional.layer_norm(x, (3,), eps=0.5)
        for _ in range(2):
            (y,) = aotgrad.autograd.grad(y @ weights, x, create_graph=True)
        return y

    assert aotgrad.autograd.gradcheck(second_derivative, (weights * 2 + 1).flip(0).requires_grad_())
