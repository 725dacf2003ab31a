"""Graph text parses back, and malformed text gets an error at the right place."""

import pytest
from compiler_helpers import assert_prints_as, evaluate
from operator_cases import arguments, run
from operator_table import cases
from program_writer import generate
from random_programs import TYPICAL_SYMBOLS, as_body, as_entry
from sweeps import ALL_ROWS, fuzz_seeds

import aotgrad
from aotgrad.ir.passes import optimize
from aotgrad.ir.passes.simplify import prune, simplify
from aotgrad.ir.text.parser import parse_graphs
from aotgrad.ir.text.printer import format_graph
from aotgrad.ir.text.scanner import ParseError
from aotgrad.ir.verifier import verify

SEEDS = fuzz_seeds(18)


def assert_round_trips(text):
    graphs = parse_graphs(text)
    assert "\n".join(map(format_graph, graphs)) == text
    for graph in graphs:
        verify(graph, after="parsing")
    return graphs


def assert_all_stages_round_trip(function, *args):
    """The parsed graphs also have to optimize to the very same text, so nothing that a pass needs was lost."""
    # From one line, since an op that follows the function's return has its caller's.
    backward, optimized = (function.dump(*args, stage=stage) for stage in ("backward", "optimized"))
    graphs = assert_round_trips(backward)
    assert_round_trips(optimized)
    assert "\n".join(format_graph(optimize(each)) for each in graphs) == optimized


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed):
    program = generate(seed)
    compiled = aotgrad.compile(program.function(), dynamic=seed % 3 == 0)
    assert_all_stages_round_trip(compiled, *program.inputs(TYPICAL_SYMBOLS)[0])


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_random_programs_with_named_sizes(seed):
    assert_all_stages_round_trip(as_entry(generate(seed, symbolic=True)))


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_random_programs_as_bodies(seed):
    program = generate(seed)
    program.gradients = program.gradients.replace("inside", "outside")
    compiled = aotgrad.compile(as_body(program, ("scan", "cond")[seed % 2]))
    assert_all_stages_round_trip(compiled, *program.inputs(TYPICAL_SYMBOLS)[0])


@cases(lambda case: not case.reads_values and (ALL_ROWS or len(case.name) % 4 == 0))
def test_operators(case):
    dtype, function = case.dtypes[0], case.function(aotgrad)
    given = arguments(aotgrad, next(iter(case.samples(dtype))), dtype)
    assert_round_trips(aotgrad.compile(lambda given: run(function, given)).dump(given, stage="captured"))


def test_constants_keep_their_bits():
    values = [0.1, -0.0, float("inf"), float("-inf"), float("nan"), 1e-40, 3e38]
    dtypes = aotgrad.float16, aotgrad.bfloat16, aotgrad.float32, aotgrad.float64

    def constants():
        listed = [aotgrad.tensor(values * count, dtype=dtype) for dtype in dtypes for count in (1, 5)]
        others = aotgrad.tensor([[-(2**63)], [2**63 - 1]]), aotgrad.tensor([True, False]), aotgrad.tensor([])
        return *listed, *others, *(aotgrad.full((), each) for each in values)

    (graph,) = assert_round_trips(aotgrad.compile(constants).dump(stage="captured"))
    for parsed, expected in zip(evaluate(graph), constants(), strict=True):
        assert parsed.tobytes() == expected._data.tobytes()


def test_a_pass_is_tested_on_a_few_lines():
    (graph,) = parse_graphs("""
        graph g:  # types that follow may be left out
          %x: f32[2, 3] = input x
          %one: f32[] = full value=1.0
          %same = mul %x, %one
          %y = exp %same
          return %y
    """)
    assert_prints_as(prune(simplify(graph)), "%x: f32[2, 3] = input x\n%y: f32[2, 3] = exp %x\nreturn %y")


def test_any_name_stays_a_name():
    names = ["a, b # c", 'it\'s\n"so"\\', "%0", "7", "", "größe", "\x1b[2J"]

    def function(table):
        return sum(table.values())

    function.__name__ = "f:\n  return"
    text = aotgrad.compile(function).dump({name: aotgrad.ones(2) for name in names}, stage="captured")
    (graph,) = assert_round_trips(text)
    assert (graph.name, "\x1b" in text) == (function.__name__, False)
    assert [node.attrs["name"] for node in graph.inputs] == [f"table[{name!r}]" for name in names]


# The error is expected at the mark.
MALFORMED = {
    "%y = ¦expp %x": "there is no op expp; did you mean exp",
    "%y = exp ¦%z": "%z is not defined above",
    "¦%x = exp %x": "%x is defined twice",
    "%y: ¦f33[2] = exp %x": "f33 is not a dtype",
    "%y: ¦f32[3] = exp %x": r"exp gives f32\[2, 3\] here, not f32\[3\]",
    "%y: f32[2, 3 ¦= exp %x": r"expected ',' or '\]', found '='",
    "%y: ¦f32[-1] = full value=0": "must not be negative",
    "%y = ¦add %x": r"add takes the operands \(x, y\), but has 1",
    "%y = ¦matmul %x, %x": "matmul does not take these arguments",
    "%y = ¦sum %x, dims=(0,)": "keepdim",
    "%y = ¦exp %x, base=2": "base",
    "%y = permute %x, dims=(1, 0), ¦dims=(0, 1)": "dims is given twice",
    "%y ¦= reshape %x": "reshape needs its type",
    "%y = exp %x ¦%x": "expected the end of the line",
    "%y = exp %x,¦": "found the end of the line",
    "%y = iota length=n // ¦0": "division by zero",
    "%y: f32[3] = literal data=¦[1.0, 2.0]": r"not the elements of f32\[3\]",
    "%y: f32[3] = literal data=¦@0": "does not end with a line 'data @0'",
    "%y = check %x, %x, fault=¦Oops('no')": "Oops is not an exception",
    "%y = cond %x, bodies=(¦yes, no), result=0": "no graph yes",
    "%y: f32[2] = input ¦'open": "text within quotes",
    "%y: f32[2] = input y, ¦strides=(1, 1)": "takes 1 strides",
    "write %x ¦%x": "expected '<-'",
    "size ¦n from 3 to 2": "no possible value",
    "¦retrun %x": "found 'retrun'",
}


@pytest.mark.parametrize("line", MALFORMED)
def test_an_error_has_its_line_and_column(line):
    with pytest.raises(ParseError, match=MALFORMED[line]) as raised:
        parse_graphs(f"graph g:\n\n  %x: f32[2, 3] = input x\n  {line.replace('¦', '')}\n  return %x\n")
    place, source, caret = str(raised.value).splitlines()
    assert place.startswith(f"line 4, column {3 + line.index('¦')}: ")
    assert source[: caret.index("^")] == "    " + line.partition("¦")[0]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "line 1, column 1: expected 'graph'"),
        ("%x = exp %x", "line 1, column 1: expected 'graph'"),
        ("graph g:\n  %x: f32[] = input x", "line 2, column 22: the graph g ends without a return"),
        ("graph g:\n  %x = iota length=" + "(" * 5000, "line 2, .* nested too deeply"),
    ],
    ids=["empty", "no header", "cut short", "deep"],
)
def test_text_that_is_no_graph(text, problem):
    with pytest.raises(ParseError, match=problem):
        parse_graphs(text)
