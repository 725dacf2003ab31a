"""A program, a way to run it, and the comparisons that it must pass."""

import dataclasses
import importlib.util
import random
import re
import tempfile
from collections import Counter
from contextlib import contextmanager

import libraries
import numpy as np
import pytorch_twin
from agreement import Reference, require_same_bits
from compiler_settings import Settings
from full_writer import FullWriter
from guarded_memory import Fences
from program_writer import generate
from random_programs import RUN_TIME_SIZES, TYPICAL_SYMBOLS, Program, as_body, as_entry, gradients

import aotgrad

# How often each is drawn. A library takes five times as long as a fixed program.
ROUTES = {"fixed": 92, "dynamic": 2, "cond": 1, "scan": 1, "vmap": 1, "varying": 1, "rerun": 0.5, "library": 1.5}
_WITH_SPECIALS = 0.15
_BODIES = "cond", "scan", "vmap"
_SYMBOLIC = "varying", "rerun", "library"
_VARYING_SIZES = [(19, 23), (5, 7), (16, 8), (2, 3), (37, 33)]
_REFUSALS = RuntimeError, IndexError, ValueError
_TRIGAMMA_ERROR = 1e-8  # PyTorch's series for it stops early
_FIRST_WRONG_DERIVATIVE = {  # of PyTorch's
    "logaddexp": 2,  # overflows
    "logcumsumexp": 2,  # is wrong where a gradient is 0
    "copysign": 2,  # is noise in place of 0
    "'prod'": 2,  # of scatter_reduce, loses digits by dividing the product
    "layer_norm": 3,  # holds the mean fixed
}
# Its gelu(inf) is NaN in some dtypes and lengths, and its bfloat16 convolution spreads NaN to other windows.
_WRONG_FOR_INFINITIES = "gelu", "F.conv"
_HAS_PYTORCH = importlib.util.find_spec("torch") is not None


@dataclasses.dataclass
class Trial:
    program: Program
    route: str
    settings: Settings

    @classmethod
    def drawn(cls, seed, route=None, writer=FullWriter):
        chooser = random.Random(f"route {seed}")
        route = route or chooser.choices(list(ROUTES), list(ROUTES.values()))[0]
        program = generate(seed, symbolic=route in _SYMBOLIC, writer=writer)
        if route in _BODIES and "derivative" in str(program):  # a body cannot differentiate through its arguments
            route = "fixed"
        if route in _BODIES and program.gradients == "inside":
            program.gradients = "outside"
        if program.gradients == "outside" and chooser.random() < 0.25:
            program.gradients = "twice"
        if chooser.random() < _WITH_SPECIALS:
            for argument in (each for each in program.arguments if "float" in each.dtype):
                argument.specials = tuple(chooser.sample(["nan", "inf", "-inf", "-0.0"], 2))
        return cls(program, route, Settings.drawn(seed))

    def function(self, library=aotgrad):
        if self.route in _BODIES:
            return as_body(self.program, self.route, library)
        return self.program.function(library, dense=True)

    def run(self):
        """Raises if anything disagrees. Returns a count of what was compared."""
        tally, fences = Counter({self.route: 1}), Fences()
        with self.settings.applied(), fences.around_compiled_code(), np.errstate(all="ignore"):
            runners = {"JIT": self._compiled(fences)}
            sizes = _VARYING_SIZES if self.route in _SYMBOLIC else [tuple(TYPICAL_SYMBOLS.values())]
            if self.route == "library":
                try:
                    runners["library"], sizes = self._built(fences), RUN_TIME_SIZES
                except aotgrad.CaptureError as error:  # as below, if what is left has no one signature
                    if not re.match(r"run\(\) returns .* with .*, but .* with ", str(error)):
                        raise
                    tally["library refused a range"] = 1
            for n, m in sizes:
                symbols = {"n": n, "m": m}
                skips_jit = self.route == "library" and symbols != TYPICAL_SYMBOLS
                chosen = {name: each for name, each in runners.items() if not (skips_jit and name == "JIT")}
                tally |= self._compare(chosen, fences, symbols)
        return tally

    def _compare(self, runners, fences, symbols):
        function, where = self.function(), f" at {symbols}" * (self.route in _SYMBOLIC)
        try:
            reference = Reference(lambda: self._observe(function, symbols), self._exact)
        except _REFUSALS as error:
            assert symbols != TYPICAL_SYMBOLS or self.program.has_specials, f"eager: {error!r}"
            for name, runner in runners.items():
                _require_refusal(name + where, runner, symbols, None if name == "library" else error)
            return Counter(["refused by all"])
        for name, runner in runners.items():
            fences.choose(at_end=True)
            try:
                with _threads(1):
                    first = runner(symbols)
            except ValueError as error:
                # An entry must suit a whole range of sizes. Its build says so if shapes agree only by chance.
                if name == "library" and re.match(r"run: with .*, it raises RuntimeError: .*\b[nm]\b", str(error)):
                    return Counter(["library refused a range"])
                raise
            fences.require_intact()
            reference.require_agreement(first, name + where)
            fences.choose(at_end=False)
            with _threads(self.settings.threads):
                require_same_bits(first, runner(symbols), name + where)
            fences.require_intact()
        tally = Counter()
        if symbols == TYPICAL_SYMBOLS and (theirs := self._on_pytorch()) is not None:
            reference.require_agreement(theirs, "PyTorch", _TRIGAMMA_ERROR if "gamma" in str(self.program) else 0)
            tally["PyTorch"] = 1
        return tally + Counter(["ill-conditioned"] * reference.is_ill_conditioned)

    def _exact(self, count):
        """The results come first, and the arguments' memory last."""
        names = self.program.results, [each.name for each in self.program.arguments]
        results, arguments = ([name in self.program.exact for name in each] for each in names)
        return [*results, *[False] * (count - len(results) - len(arguments)), *arguments]

    def _observe(self, function, symbols, library=aotgrad, to_numpy=lambda x: x.detach().numpy(), **making):
        """The results, the gradients, and then all the memory in and around the arguments."""
        tensors, blocks = self.program.inputs(symbols, **making)
        results, leaves = function(*tensors), [each for each in tensors if each.requires_grad]
        if self.program.gradients == "twice":
            first = gradients(results, leaves, library, dense=True, create_graph=True)
            results = [*results, *first, *gradients(first, leaves, library, dense=True)]
        elif self.program.gradients == "outside":
            results = [*results, *gradients(results, leaves, library, dense=True)]
        return [*map(to_numpy, results), *blocks]

    def _compiled(self, fences):
        function, probe = self.function(), aotgrad.ones(())
        if self.route == "rerun":
            compiled = aotgrad.compile(lambda *tensors: probe.item() and function(*tensors))
        else:
            compiled = aotgrad.compile(function, fullgraph=True, dynamic=self.route in ("dynamic", "varying"))

        def run(symbols):
            before = _reruns(compiled)
            results = self._observe(compiled, symbols, place=fences.copy)
            # A re-run gives the right numbers, and so would hide a capture that fails.
            assert self.route == "rerun" or _reruns(compiled) == before, f"re-run: {list(_reruns(compiled) - before)}"
            return results

        return run

    def _built(self, fences):
        with tempfile.TemporaryDirectory() as folder, _threads(self.settings.threads):
            function = libraries.loaded({"run": as_entry(self.program, dense=True)}, folder, selftest=False).run

        def run(symbols):
            arrays = self.program.inputs(symbols, fences.copy)[1]
            with fences.around_library_results():
                results = fences.call_in_own_memory(function, *arrays) if fences.at_end else function(*arrays)
            return [*results, *arrays]

        return run

    def _on_pytorch(self):
        """None if it is not installed, is no reference here, or lacks an operator for these dtypes."""
        if not _HAS_PYTORCH or _misleads_pytorch(self.program):
            return None
        torch, conversions = pytorch_twin.pytorch(), {"from_numpy": pytorch_twin.from_numpy}
        try:
            return self._observe(self.function(torch), TYPICAL_SYMBOLS, torch, pytorch_twin.to_numpy, **conversions)
        except _REFUSALS:
            return None


def _reruns(compiled):
    backwards = [history for each in compiled._history.compilations for history in each.backwards]
    return sum((each.reruns for each in (compiled._history, *backwards)), Counter())


def _misleads_pytorch(program):
    text = repr(program)
    sums_in_16_bits = "float16" in text and program.gradients != "none"
    may_drop_channels = "F.conv" in text and any(0 in each.shape for each in program.arguments)
    order = text.count("derivative(") + {"none": 0, "twice": 2}.get(program.gradients, 1)
    is_unstable = any(name in text and order >= first for name, first in _FIRST_WRONG_DERIVATIVE.items())
    mishandles_specials = program.has_specials and (order > 0 or any(name in text for name in _WRONG_FOR_INFINITIES))
    return mishandles_specials or sums_in_16_bits or may_drop_channels or is_unstable


@contextmanager
def _threads(count):
    before = aotgrad.get_num_threads()
    aotgrad.set_num_threads(count)
    try:
        yield
    finally:
        aotgrad.set_num_threads(before)


def _require_refusal(who, runner, symbols, like):
    try:
        runner(symbols)
    except _REFUSALS as error:
        assert like is None or repr(error) == repr(like), f"{who}: raises {error!r}, and eager {like!r}"
    else:
        raise AssertionError(f"{who}: accepts what eager refuses")
