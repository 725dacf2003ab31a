"""Damaged input for the parsers that we wrote. AOTGRAD_FUZZ_COUNT sets the number of rounds for each."""

import ctypes
import json
import random
import re
import struct
import textwrap
from functools import cache

import libraries
import numpy as np
import pytest
from full_writer import FullWriter
from guarded_memory import Fences
from program_writer import generate
from sweeps import fuzz_seeds

import aotgrad
from aotgrad.ir.op import OPS
from aotgrad.ir.text.parser import parse_graphs
from aotgrad.ir.text.printer import format_graph
from aotgrad.ir.text.scanner import ParseError
from aotgrad.ir.verifier import verify
from aotgrad.runtime.library.instance import POINTER

rounds = pytest.mark.parametrize("seed", fuzz_seeds(2))
NUMBERS = "0", "1", "2", "7", "-1", "007", "1.5", "1e9", str(2**31), str(2**60), str(2**64 + 12), "9" * 50


def damaged(text, chooser, strays):
    """With a few tokens dropped, doubled, swapped or replaced. One of the same class gets further than any other."""
    tokens = re.findall(r"%?\w+|\s+|.", text, re.S)
    for _ in range(chooser.choice([1, 1, 1, 2, 4])):
        at, other = chooser.randrange(len(tokens)), chooser.randrange(len(tokens))
        token, way = tokens[at], chooser.randrange(8)
        alike = (
            NUMBERS if token.isdecimal() else list(OPS) if token in OPS else [x for x in tokens if x[:1] == token[:1]]
        )
        if way == 0:
            tokens[at], tokens[other] = tokens[other], token
        elif way == 1:
            tokens[at:at] = tokens[other : other + chooser.randrange(12)]
        elif way == 2:
            tokens[at] = chooser.choice(["", token * 2, token * 300, tokens[other]])
        elif way == 3:
            tokens[at] = token[:1] * chooser.randrange(2) + chooser.choice(strays)
        else:
            tokens[at] = chooser.choice(alike)
    return "".join(tokens[: chooser.randrange(len(tokens))] if chooser.random() < 0.05 else tokens)


# Graph text

RICH = textwrap.dedent("""
    graph g:
      size n from 2 to 90
      %x: f32[n, 3] = input x, strides=(1, n)  # net.py:3, no_grad
      %i: i64[2*(n // 2) + 1] = input 'an index'
      %k: i64[] = literal data=[3]
      %ok = lt %i, %k
      %c = check %i, %ok, fault=IndexError('bad {}')
      %s: f32[3] = full value=-1e-3
      %e = sum %x, dims=(0,), keepdim=False
      %y = loop %s, %x, bodies=(step), carried=1, length=n, result=0, reverse=False, sliced=1
        graph step:
          %a: f32[3] = input a
          %b: f32[3] = input b
          %c = add %a, %b
          return %c
      %z: u8[18] = literal data=@0
      write %x <- %x
      effect x._version += 1
      return %y, %z strides=(1,)  # the result
      data @0 AAECAwQFBgcICQoLDA0ODxAR
""")


def captured(seed):
    program = generate(seed, writer=FullWriter)
    return aotgrad.compile(program.function()).dump(*program.inputs()[0], stage="captured")


@rounds
def test_damaged_graph_text_is_refused_or_read_as_a_valid_graph(seed):
    chooser, read = random.Random(seed), 0
    strays = [*NUMBERS, "\0", "None", "True", "()", "(1,)", "'a'", "n", "nan", "\n", "²", "\ud800", "max(n, 1)", "//"]
    for whole in (RICH, captured(chooser.randrange(10_000))):
        for _ in range(100):
            text = damaged(whole, chooser, strays)
            try:
                graphs = parse_graphs(text)
            except ParseError as error:
                assert 1 <= error.line <= text.count("\n") + 1
                continue
            read, printed = read + 1, "\n".join(map(format_graph, graphs))
            assert "\n".join(map(format_graph, parse_graphs(printed))) == printed
            for graph in graphs:
                verify(graph, after="parsing")
    assert 0 < read < 200


# The state that a library loads


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    names = {"a": (2, 3), "ab": (6,), 'q"\\\n': (), "é😀": (3,), "empty": (0, 2)}
    tensors = {name: aotgrad.zeros(shape) for name, shape in names.items()} | {"count": aotgrad.arange(3)}
    entry = aotgrad.entry()(lambda: [each.clone() for each in tensors.values()])
    return libraries.loaded({"read": entry}, tmp_path_factory.mktemp("state"), selftest=False)


def tensors_in(header, data):
    """By Python's own JSON reader, which has to overlook leading zeros and bad UTF-8 as the library does."""
    entries = json.loads(re.sub(r"(?<=[\[,])\s*0+(?=\d)", "", header.decode(errors="replace")))
    entries.pop("__metadata__", None)
    return {name: (x["dtype"], x["shape"], data[slice(*x["data_offsets"])]) for name, x in entries.items()}


def halves_of(content):
    (length,) = struct.unpack_from("<Q", content)
    return content[8 : 8 + length], content[8 + length :]


@rounds
def test_a_damaged_state_is_refused_or_read_as_json_says(library, seed):
    chooser, fences, read = random.Random(seed), Fences(), 0
    load = library.read._instance.method("state_load_buffer", ctypes.c_char_p, POINTER, ctypes.c_size_t)
    strays = [*NUMBERS, "\\", "\\u", "\\u0061", "\\ud83d", "\\u0000", "\0", "\udcff", "null", "[[", "{}", '"', " "]
    header, data = halves_of(library.state.to_bytes())
    for _ in range(500):
        entries = list(json.loads(header).items())
        whole = json.dumps(dict(chooser.sample(entries, len(entries))), ensure_ascii=chooser.random() < 0.5)
        is_whole = chooser.random() < 0.05
        text = (whole if is_whole else damaged(whole, chooser, strays)).encode(errors="surrogateescape")
        length, count = (x + (not is_whole) * chooser.choice([0] * 30 + [-1, 1, 9]) for x in (len(text), len(data)))
        content = (
            struct.pack("<Q", max(length, 0)) + text + chooser.randbytes(count * (chooser.random() < 0.9 or is_whole))
        )
        fences.choose(at_end=chooser.random() < 0.8)
        placed, before = fences.copy(np.frombuffer(content, np.uint8)), library.state.to_bytes()
        try:
            load(None, placed.ctypes.data, len(content))
        except ValueError:
            assert not is_whole and library.state.to_bytes() == before, content
        else:
            read += 1
            assert tensors_in(*halves_of(library.state.to_bytes())) == tensors_in(*halves_of(content)), content
        fences.require_intact()
    assert 0 < read < 500


# Equations for einsum


def equation_and_shapes(chooser):
    extents = {letter: chooser.choice([0, 1, 2, 2, 3, 3, 3]) for letter in "abcAB"}

    def subscripts(count):
        labels = chooser.choices(list(extents), k=count)
        return [*labels[: (at := chooser.randint(0, count))], *["..."] * (chooser.random() < 0.3), *labels[at:]]

    def shape_of(labels):
        groups = ([2, 3][chooser.randrange(3) :] if each == "..." else [extents[each]] for each in labels)
        return [size if chooser.random() < 0.9 else chooser.choice([1, 1, 2]) for group in groups for size in group]

    inputs = [subscripts(chooser.randrange(4)) for _ in range(chooser.randint(1, 4))]
    used = sorted({each for labels in inputs for each in labels})
    output = ["-", ">", *chooser.sample(used, chooser.randint(0, len(used)))] * (chooser.random() < 0.7)
    characters = [*",".join(map("".join, inputs)), *"".join(output)]
    for _ in range(chooser.choice([0, 0, 1, 1, 2])):
        at = chooser.randint(0, len(characters))
        characters[at : at + chooser.randrange(2)] = [chooser.choice(["", "...", "->", *"  .,->aZ1é\t\n\0"])]
    return "".join(characters), list(map(shape_of, inputs))


@cache
def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float64)


@rounds
def test_einsum_takes_and_refuses_what_pytorch_does(seed):
    torch, chooser, taken = pytest.importorskip("torch"), random.Random(seed), 0

    def outcome(library, equation, shapes):
        try:
            result = library.einsum(equation, *(library.from_numpy(whole_numbers(*each)) for each in shapes))
        except RuntimeError:
            return None
        return tuple(result.shape), result.tolist()

    for _ in range(300):
        given = equation_and_shapes(chooser)
        with torch.backends.opt_einsum.flags(enabled=False):  # which has a parser of its own
            expected = outcome(torch, *given)
        assert outcome(aotgrad, *given) == expected, given
        taken += expected is not None
    assert 0 < taken < 300
