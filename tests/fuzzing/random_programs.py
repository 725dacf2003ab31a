"""A random tensor program as plain data, and how to run it on aotgrad or PyTorch."""

import random
from dataclasses import dataclass, field
from functools import partial

import numpy as np

import aotgrad
from aotgrad.frontend.symbolic import SymInt
from aotgrad.runtime import dtypes

TYPICAL_SYMBOLS = {"n": 19, "m": 23}
RUN_TIME_SIZES = [(0, 0), (1, 1), (0, 3), (2, 0), (1, 17), (5, 2), (16, 8), (19, 23), (37, 1), (65, 33)]
_SPECIAL_SHARE = 0.01


@dataclass
class Argument:
    name: str
    dtype: str
    shape: tuple
    order: tuple
    """How the dimensions are nested in memory."""
    step: int
    """Between elements. With 0, the innermost dimension is dense and the others repeat it."""
    is_whole: bool
    requires_grad: bool
    specials: tuple = ()
    """Such as "nan", to be put into a few places."""

    def make(self, rng, symbols, place):
        """The argument, and the larger block that it is a window on. `place` may move that block elsewhere."""
        shape = [symbols.get(size, size) for size in self.shape]
        margin = int(self.step > 1)
        step = max(self.step, 1)
        stored = [shape[dim] * step + margin for dim in self.order]
        block = rng.integers(-3, 4, stored) if self.is_whole else rng.uniform(-2, 2, stored)
        if self.specials:
            chosen = rng.choice([float(each) for each in self.specials], stored)
            block = np.where(rng.random(stored) < _SPECIAL_SHARE + 1 / (block.size + 1), chosen, block)
        block = place(np.array(block > 0 if self.dtype == "bool" else block, dtypes.BY_NAME[self.dtype]._numpy))
        window = block[(*[slice(margin, None, step)] * len(shape), ...)]
        if not self.step and shape:
            window = np.ndarray(block.shape, block.dtype, block, 0, [0] * (len(shape) - 1) + [block.itemsize])
        return window.transpose(np.argsort(self.order)), block


@dataclass
class Program:
    seed: int
    arguments: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    results: list = field(default_factory=list)
    gradients: str = "none"
    """Where they are taken: "none", "inside", "outside", or "twice", which is outside and to the second order."""
    exact: list = field(default_factory=list)
    """The values that no correct compiler could round differently."""

    @property
    def has_specials(self):
        return any(each.specials for each in self.arguments)

    def __str__(self):
        body = [*self.lines, f"return [{', '.join(self.results)}]"]
        if self.gradients == "inside":
            leaves = ", ".join(each.name for each in self.arguments if each.requires_grad)
            body[-1:] = [
                f"results = [{', '.join(self.results)}]",
                f"return [each.detach() for each in results] + gradients(results, [{leaves}])",
            ]
        header = f"def program({', '.join(each.name for each in self.arguments)}):"
        return "\n    ".join([header, *body]) + "\n"

    def function(self, library=aotgrad, dense=False):
        names = namespace(library, dense)
        exec(compile(str(self), f"program{self.seed}.py", "exec"), names)
        return names["program"]

    def inputs(self, symbols=TYPICAL_SYMBOLS, place=np.asarray, from_numpy=aotgrad.from_numpy):
        """Fresh tensors with the same values on each call, and the memory around them."""
        rng = np.random.default_rng(self.seed)
        made = [each.make(rng, symbols, place) for each in self.arguments]
        tensors = [from_numpy(window) for window, _ in made]
        for tensor, argument in zip(tensors, self.arguments, strict=True):
            tensor.requires_grad_(argument.requires_grad)
        return tensors, [block for _, block in made]


def gradients(results, leaves, library=aotgrad, dense=False, create_graph=False):
    """Of a sum of the results, weighted so that a misplaced element shows. If `dense`, an unused leaf gets zeros."""

    def weights(count):
        is_fixed = dense and not isinstance(count, SymInt)  # a literal compiles sooner
        return library.tensor(np.arange(count) % 5 - 1) if is_fixed else library.arange(count) % 5 - 1

    terms = [(each * weights(each.numel()).reshape(each.shape)).sum() for each in results if each.requires_grad]
    found = [None] * len(leaves)
    if terms:
        found = library.autograd.grad(sum(terms), leaves, allow_unused=True, create_graph=create_graph)
    if dense:
        return [library.zeros_like(leaf) if each is None else each for each, leaf in zip(found, leaves, strict=True)]
    return [each for each in found if each is not None]


def namespace(library=aotgrad, dense=False):
    return {
        "T": library,
        "F": library.nn.functional,
        "gradients": partial(gradients, library=library, dense=dense),
        "derivative": lambda y, x: gradients([y], [x], library, dense=True, create_graph=True)[0],
    }


def as_entry(program, dense=False):
    function = program.function(dense=dense)
    wanted = [each.name for each in program.arguments if each.requires_grad]
    names = ", ".join(each.name for each in program.arguments)
    leaves = ", ".join(name + ".detach().requires_grad_()" * (name in wanted) for name in names.split(", "))
    specs = {each.name: aotgrad.Spec(each.shape, getattr(aotgrad, each.dtype)) for each in program.arguments}
    return aotgrad.entry(**specs)(eval(f"lambda {names}: function({leaves})", {"function": function}))


def as_body(program, kind, library=aotgrad):
    """The program within control flow or `vmap`. Each argument is carried, sliced, or used from outside."""
    function, chooser = program.function(library), random.Random(f"body {program.seed}")
    roles = [chooser.choice(["carried", "sliced", "outside"]) for _ in program.arguments]

    def run(*args):
        def step(carry, rows):
            given = zip(roles, carry, rows, args, strict=True)
            picked = [{"carried": c, "sliced": x, "outside": own}[role].clone() for role, c, x, own in given]
            return carry, function(*picked)

        def branch():  # which may write to a tensor from outside, but not give it history
            return function(*(args if program.gradients == "none" else [each.clone() for each in args]))

        rows = [library.stack([each] * 2) for each in args]
        if kind == "cond":
            return library.cond(library.tensor(program.seed % 2 == 0), branch, branch)
        if kind == "scan":
            return library.scan(step, list(args), rows)[1]
        return library.vmap(lambda rows: step(args, rows)[1])(rows)

    return run
