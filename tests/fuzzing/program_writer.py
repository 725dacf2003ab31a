"""Writes seeded random programs from the operators that fuse: views, pointwise maths, reductions and products.

A program grows one line at a time. Each line is tried in eager mode, and kept if it runs and its result
is of moderate size. To keep comparisons meaningful, steps and kinks (`<`, `floor`, `amax`) are applied only
to values that no correct compiler could round differently.
"""

import math
import random
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from random_programs import TYPICAL_SYMBOLS, Argument, Program, as_entry, gradients, namespace

_SIZES = (1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33, 50, 64, 67, 130)
_LARGE_SIZES = (257, 600, 4099)
_MAX_ELEMENTS = 200_000
_MAX_MAGNITUDE = 500
_REJECTIONS = RuntimeError, IndexError, ValueError, TypeError, MemoryError


class Grade(IntEnum):
    WHOLE = 0
    """Small whole numbers, whose sums are exact in any order."""
    EXACT = 1
    ROUNDED = 2


@dataclass
class Storage:
    grade: Grade
    is_writable: bool = True


class Writer:
    DTYPES = ("float32", "float64", "int32", "int64", "bool")
    FLOAT_TYPES = ("float32", "float32", "float64")
    LENGTHS = (3, 6, 10, 16)

    def __init__(self, seed, symbolic, captures_each_line=False):
        self.random = random.Random(seed)
        self.symbolic, self.captures_each_line = symbolic, captures_each_line
        self.program = Program(seed, gradients=self.pick("none", "inside", "inside" if symbolic else "outside"))
        self.sizes = [self.pick(*_SIZES) for _ in range(3)]
        if self.chance(0.1):
            self.sizes[0] = 0
        if self.chance(0.15):
            self.sizes[1] = self.pick(*_LARGE_SIZES)
        if symbolic:
            self.sizes += ["n", "n", self.pick("n", "m")]
        self.float_type = self.pick(*self.FLOAT_TYPES)
        self.storage = {}
        for position in range(self.random.randint(2, 4)):
            self.add_argument(f"x{position}")
        self.replay()

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def add_argument(self, name):
        shape = (_MAX_ELEMENTS,)
        while math.prod(TYPICAL_SYMBOLS.get(size, size) or 1 for size in shape) >= _MAX_ELEMENTS // 4:
            shape = tuple(self.pick(*self.sizes) for _ in range(self.pick(0, 1, 1, 2, 2, 2, 2, 3, 3, 4)))
        dtype = self.pick(*self.DTYPES) if self.storage and self.chance(0.4) else self.float_type
        is_float = "float" in dtype
        order, step = list(range(len(shape))), 1
        if not self.symbolic and self.chance(0.3):
            self.random.shuffle(order)
            step = self.pick(1, 1, 2, 0)
        is_whole = not is_float or self.chance(0.5)
        requires_grad = is_float and self.program.gradients != "none" and (not self.storage or self.chance(0.6))
        self.program.arguments.append(Argument(name, dtype, shape, tuple(order), step, is_whole, requires_grad))
        is_writable = step > 0 and not self.symbolic and not requires_grad
        self.storage[name] = Storage(Grade.WHOLE if is_whole else Grade.EXACT, is_writable)

    def replay(self):
        names = [each.name for each in self.program.arguments]
        self.values = {**namespace(), **dict(zip(names, self.program.inputs()[0], strict=True))}
        exec("\n".join(self.program.lines), self.values)

    # Choosing operands

    def value(self, *, rank=0, exact=False, floating=False):
        fitting = [
            name
            for name, storage in self.storage.items()
            if self.values[name].ndim >= rank
            and not (exact and storage.grade is Grade.ROUNDED)
            and (self.values[name].is_floating_point() or not floating)
        ]
        return self.pick(*fitting[-3:], *fitting[-2:], *fitting)

    def shape(self, name):
        return tuple(self.values[name].shape)

    def dim(self, name):
        return self.random.randrange(len(self.shape(name)))

    def grade(self, *names):
        return max(self.storage[name].grade for name in names)

    def fitted(self, name, wanted):
        """Source for `name`, rearranged and cut down so that it broadcasts to the shape `wanted`."""
        have, places = self.shape(name), {}
        if have == wanted and self.chance(0.7):
            return name
        for dim in self.random.sample(range(len(have)), len(have)):
            free = [place for place in range(len(wanted)) if place not in places.values()]
            equal = [place for place in free if wanted[place] == have[dim]]
            if candidates := equal or [place for place in free if wanted[place] < have[dim]]:
                places[dim] = self.pick(*candidates)
        cuts = [self.pick("0", "-1") for _ in have]
        for dim, place in places.items():
            cuts[dim] = ":" if have[dim] == wanted[place] else f"-{wanted[place]}:"
        text = name if set(cuts) <= {":"} else f"{name}[{', '.join(cuts)}]"
        order = [sorted(places).index(dim) for dim in sorted(places, key=places.get)]
        text += f".permute({order})" * (order != sorted(order))
        spread = [":" if p in places.values() else "None" for p in range(min(places.values(), default=0), len(wanted))]
        return text + f"[{', '.join(spread)}]" * bool(places and "None" in spread)

    def key(self, name):
        choices = (":", ":", "1:", ":-1", "::2", "1::3", "2:5", "-3:", "0", "-1", "1", "None, :")
        return ", ".join(self.pick(*choices) for _ in range(self.dim(name) + 1))

    # Each of these returns the source of a new value, and its grade or the storage that it shares.

    def view(self):
        x = self.value(rank=1)
        shape, dim = self.shape(x), self.dim(x)
        order = self.random.sample(range(len(shape)), len(shape))
        factor = next((each for each in (4, 3, 2) if shape[dim] % each == 0), 1)
        text = self.pick(
            f"{x}[{self.key(x)}]",
            f"{x}[{self.key(x)}]",
            f"{x}.permute({order})",
            f"{x}.flatten({dim})",
            f"{x}.permute({order}).flatten()",
            f"{x}.reshape({x}.shape[::-1])",
            f"{x}.reshape(*{x}.shape[:{dim}], {x}.shape[{dim}] // {factor}, {factor}, *{x}.shape[{dim + 1}:])",
            f"{x}.detach()",
        )
        if self.symbolic and (".flatten(" in text or ".reshape(" in text):
            # Whether these copy can depend on a size being 1, and a library decides it once for all sizes.
            self.storage[x].is_writable = False
        return text, self.storage[x]

    def expand(self):
        x = self.value(rank=1)
        dim, size = self.dim(x) + self.pick(0, 1), self.pick(2, 3, 5, 17)
        sizes = [size if each == dim else -1 for each in range(len(self.shape(x)) + 1)]
        self.storage[x].is_writable = False
        return f"{x}.unsqueeze({dim}).expand({sizes})", self.storage[x]

    def arithmetic(self):
        x, y = self.value(), self.value()
        other = self.fitted(y, self.shape(x))
        if self.chance(0.15):
            return f"{x} / ({other} * {other} + 2)", max(self.grade(x, y), Grade.EXACT)
        left, right = self.random.sample([x, other], 2)
        return f"{left} {self.pick('+', '-', '*', '*')} {right}", self.grade(x, y)

    def with_number(self):
        x = self.value()
        if self.chance(0.5):
            text = self.pick(
                "{} + 1", "2 - {}", "{} * 1", "{} + 0", "-{}", "{} * -2", "{}.clone()", "{} ** 2", "{} * 0"
            )
            return text.format(x), self.grade(x)
        return self.pick("{} * 0.3", "{} / 4", "{} / 3", "{} - 0.5").format(x), max(self.grade(x), Grade.EXACT)

    def smooth(self):
        text = self.pick(
            "{}.tanh()", "{}.sigmoid()", "{}.tanh().exp()", "{}.erf()", "({} / 8).sin()", "({} / 8).cos()",
            "({0} * {0} + 1).log()", "({0} * {0}).log1p()", "({0} * {0} + 1).sqrt()", "({0} * {0} + 1).rsqrt()",
            "{}.sigmoid().expm1()", "({0} * {0} + 1) ** 0.3", "F.gelu({})", "F.softplus({})",
        )  # fmt: skip
        return text.format(self.value(floating=True)), Grade.ROUNDED

    def stepped(self):
        x, y = self.value(exact=True), self.value(exact=True)
        other = self.fitted(y, self.shape(x))
        if self.chance(0.5):
            text = self.pick(
                "{} < {}", "{} >= {}", "{} == {}", "{} != {}", "{}.floor()", "{}.round()", "{}.sign()", "{} & {}",
                "{} | {}", "{} ^ {}", "~{}", "{}.int() + 1", "{}.long() - 1", "~{}.bool()",
                "{}.detach() // ({}.long() | 1)",
            )  # fmt: skip
            return text.format(x, other), Grade.WHOLE
        text = self.pick(
            "{}.relu()", "{}.abs()", "T.maximum({}, {})", "T.minimum({}, {})", "{}.clamp(-1, 2)", "{} % 3",
            "{}.fmod({}.int() | 1)", "{}.int() ** ({}.int() & 3)",
        )  # fmt: skip
        return text.format(x, other), self.grade(x, y)

    def convert(self):
        x = self.value()
        # A float32 in a float64 program would set the tolerance for all of it.
        return f"{x}.to(T.{self.pick(self.float_type, 'float64')}).clone()", self.grade(x)

    def choose(self):
        x, y, condition = self.value(), self.value(), self.value(exact=True)
        mask, other = (self.fitted(each, self.shape(x)) for each in (condition, y))
        return f"T.where({mask} > 0, {x}, {self.pick(other, other, 0, 2)})", self.grade(x, y)

    def summed(self, *names):
        return Grade.WHOLE if self.grade(*names) is Grade.WHOLE else Grade.ROUNDED

    def reduce(self):
        x = self.value(rank=1)
        dims, keepdim = sorted({self.dim(x) for _ in range(self.pick(1, 1, 2, 4))}), self.chance(0.5)
        if self.grade(x) is not Grade.ROUNDED and self.chance(0.35):
            if self.chance(0.5):
                return f"{x}.{self.pick('amax', 'amin')}({dims}, {keepdim})", self.grade(x)
            if self.chance(0.2):
                return f"{x}.sign().prod({dims[0]}, {keepdim})", Grade.WHOLE
            if self.chance(0.3):
                return f"{x}.max({dims[0]}, {keepdim}).values", self.grade(x)
            return f"{x}.{self.pick('argmax', 'argmin', 'any', 'all')}({dims[0]}, {keepdim})", Grade.WHOLE
        if self.chance(0.7):
            return f"{x}.sum({dims}, {keepdim})", self.summed(x)
        return f"{x}.{self.pick('mean', 'logsumexp')}({dims}, {keepdim})", Grade.ROUNDED

    def normalize(self):
        x = self.value(rank=1, floating=True)
        dim = self.pick(self.dim(x), -1)
        text = self.pick(
            f"{x}.softmax({dim})",
            f"{x}.log_softmax({dim})",
            f"{x} - {x}.mean({dim}, True)",
            f"F.layer_norm({x}, {x}.shape[-1:], eps=0.5)",
        )
        return text, Grade.ROUNDED

    def multiply(self):
        x, y = self.value(rank=1), self.value(rank=1)
        shape, other = self.shape(x), self.shape(y)
        dim = self.pick(*(dim for dim, size in enumerate(other) if size == shape[-1]))
        right = f"{y}.transpose({dim}, {max(len(other) - 2, 0)}).to({x}.dtype)"
        return self.pick(f"{x} @ {right}", f"{x} @ {right}", f"{x} @ {x}.mT", f"{x}.mT @ {x}"), self.summed(x, y)

    def positions(self, x, dim, y):
        return f"({self.fitted(y, self.shape(x))} * 7 + T.zeros_like({x}, dtype=T.int64)).long() % {x}.shape[{dim}]"

    def index(self):
        x, y = self.value(rank=1), self.value(exact=True)
        dim = self.dim(x)
        size = f"{x}.shape[{dim}]"
        spread = self.positions(x, dim, y)
        text = self.pick(
            f"{x}.gather({dim}, {spread})",
            f"{x}.gather({dim}, ({spread}).narrow({dim}, 0, 1))",
            f"{x}.index_select({dim}, ({y} * 7).long().flatten()[:9] % {size})",
            f"{x}[{':, ' * dim}({y} * 7).long() % {size} - {size}].clone()",  # PyTorch's is a view for one position
            f"{x}[{':, ' * dim}[0, -1, 0]]",
        )
        return text, self.grade(x)

    def join(self):
        x, y = self.value(rank=1), self.value()
        dim, other = self.dim(x), f"({self.fitted(y, self.shape(x))} + T.zeros_like({x}))"
        parts = [x, other, f"{x}[{':, ' * dim}1::2]", x]
        text = self.pick(
            f"T.cat([{', '.join(self.random.sample(parts, self.pick(2, 3)))}], {dim})",
            f"T.stack([{x}, {other}], {dim + self.pick(0, 1)})",
        )
        return text, self.grade(x, y)

    def neighbours(self):
        x = self.value(rank=1)
        cuts = self.pick(("0", "1", "-1", "1"), (":-2", "1:-1", "2:"), (":1", "1:2", "2:3", ":"), ("::2", "::2"))
        before = ":, " * self.dim(x)
        return " + ".join(f"{x}[{before}{cut}] * {scale}" for scale, cut in enumerate(cuts, 1)), self.grade(x)

    def scatter(self):
        x, y = self.value(rank=1), self.value(exact=True)
        dim = self.dim(x)
        return f"({x} * 2).scatter_add({dim}, {self.positions(x, dim, y)}, {x})", self.summed(x)

    def create(self):
        x = self.value()
        text = self.pick(
            f"T.zeros_like({x})",
            f"T.full_like({x}, 2)",
            f"(T.arange({x}.numel()) % 4).reshape({x}.shape).to({x}.dtype)",
            f"T.tensor([1, -2, 3], dtype={x}.dtype)",
        )
        return text, Grade.WHOLE

    # Adding lines

    def kinds(self):
        """With their weights."""
        return {
            self.view: 6, self.expand: 1, self.arithmetic: 7, self.with_number: 2, self.smooth: 3, self.stepped: 3,
            self.convert: 1, self.choose: 1, self.reduce: 5, self.normalize: 2, self.multiply: 3, self.index: 2,
            self.join: 2, self.neighbours: 2, self.scatter: 1, self.create: 1,
        }  # fmt: skip

    def add_line(self):
        if self.chance(0.15):
            self.write()
        else:
            kinds = self.kinds()
            (kind,) = self.random.choices(list(kinds), list(kinds.values()))
            self.define(*kind())

    def define(self, text, storage):
        name = f"v{len(self.program.lines)}"
        if self.attempt(f"{name} = {text}", name):
            self.storage[name] = storage if isinstance(storage, Storage) else Storage(storage)

    def write(self):
        x, y = self.value(), self.value()
        target = f"{x}[{self.key(x)}]" if self.shape(x) and self.chance(0.6) else x
        source = self.fitted(y, tuple(eval(target, self.values).shape))
        source += ".clone()" * (self.storage[x] is self.storage[y])
        line = self.pick("{}.copy_({})", "{}.add_({})", "{}.mul_({})", "{}.sub_({})", "{}.fill_(2)", "{}.neg_()")
        truncates = self.grade(y) is Grade.ROUNDED and not self.values[x].is_floating_point()
        if self.storage[x].is_writable and not truncates and self.attempt(line.format(target, source), x):
            self.storage[x].grade = self.grade(x, y)

    def attempt(self, line, name):
        self.program.lines.append(line)
        try:
            exec(line, self.values)
            result = self.values[name].detach().numpy()
            is_kept = result.size <= _MAX_ELEMENTS and result.ndim <= 5 and np.all(np.abs(result) <= _MAX_MAGNITUDE)
            if is_kept:
                self.require_differentiable_and_general(name)
        except _REJECTIONS:
            is_kept = False
        if not is_kept:
            self.program.lines.pop()
            self.replay()
        return is_kept

    def require_differentiable_and_general(self, name):
        """Raise if a write spoils what backward needs, or a line relies on the value of a symbolic size."""
        is_write = not self.program.lines[-1].startswith(f"{name} = ")
        self.program.results = [*self.storage, name]
        if is_write and self.program.gradients != "none":
            tensors, _ = self.program.inputs()
            gradients(self.program.function()(*tensors), [each for each in tensors if each.requires_grad])
        if self.captures_each_line:
            as_entry(Program(0, self.program.arguments, self.program.lines, [name])).dump(stage="captured")

    def finished(self):
        length = self.pick(*self.LENGTHS)
        for _ in range(4 * length):
            if len(self.program.lines) < length:
                with suppress(IndexError, ValueError):  # no value fits what was drawn
                    self.add_line()
        names = list(self.storage)[len(self.program.arguments) :] or list(self.storage)
        text = "\n".join(self.program.lines) + "\n"
        unused = [name for name in names if sum(text.count(name + end) for end in " .,[])\n") == 1]
        self.program.results = list(dict.fromkeys([*unused[-3:], names[-1], self.pick(*names)]))
        self.program.exact = [name for name in self.storage if self.grade(name) is not Grade.ROUNDED]
        return self.program


def generate(seed, *, symbolic=False, writer=Writer):
    program = writer(seed, symbolic).finished()
    try:
        if symbolic:
            as_entry(program).dump(stage="captured")
    except _REJECTIONS:
        return writer(seed, symbolic, captures_each_line=True).finished()  # several times as slow
    return program
