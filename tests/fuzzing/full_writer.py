"""Widens the random programs to every primitive and dtype, to control flow, and to derivatives as values."""

from contextlib import suppress
from functools import cached_property
from string import Formatter
from typing import NamedTuple

from program_writer import Grade, Writer

from aotgrad.runtime import dtypes


class Form(NamedTuple):
    """An expression, with `_Holes` to fill."""

    text: str
    grade: str
    """The result's: "whole", "rounded", that of the operands if "kept" or a "view", or that of their sum."""
    rank: int
    exact: bool
    """Whether it has steps or kinks, and so needs exact operands."""


def _forms(grade, *texts, rank=0, exact=False):
    return [Form(text, grade, rank, exact) for text in texts]


_STEPS = (
    "c * 0.5 + r", "(c - r).tanh()", "(c * r).sin() + r", "c.sigmoid() * {f}.mean()", "r - c.mean()", "r",
    "c.softmax(-1) + r", "c.roll(1) * 0.5 - r", "T.cond({flag}, lambda: c.cos(), lambda: r * 2)",
)  # fmt: skip
_MATRIX_STEPS = "(c @ (r.mT @ r) / 64).tanh()", "(c @ {f}[0].mT @ {f}[-1] / 64).tanh() + r"
_STRIDES = ("1", "2", "(1, 2)", "(3, 1)")

FORMS = [
    *_forms(
        "rounded",
        "{unit}.asin() + {unit}.acos() * 2", "{unit}.atanh() + {unit}.erfinv()", "{unit}.sinh() - {unit}.cosh()",
        "{f}.asinh() + ({above_1} + 1).acosh()", "{f}.atan2({g} * {g} + 1)", "{above_1}.hypot({g})",
        "{unit}.exp2() + {f}.erfc()", "{above_1}.log2() - {above_1}.log10()", "{above_1}.reciprocal() + {unit}.tan()",
        "({unit} + 2).lgamma()", "({unit} + 2).digamma()", "({unit} + 2).polygamma(1)", "{above_1} ** {g}.tanh()",
        "{unit}.expm1() * {above_1}.rsqrt()", "{above_1}.sqrt().log1p() - {f}.erf()", "T.logaddexp({f}, {g})",
        "derivative({derived}, {leaf})", "derivative({derived}.sin(), {leaf})",
    ),
    *_forms(
        "whole",
        "({f} * 4).ceil() - ({f} * 2).trunc()", "({f} * 2).floor() + {f}.round() + {f}.sign()",
        "({whole} << ({y}.int() & 3)) >> 1", "~{whole} ^ ({whole} | 5)", "T.div({whole}, 3, rounding_mode='trunc')",
        "({f} // 2).detach()", "{x}.int().to(T.{integer}) + 1", "({x} <= {y}) != ({x} > 1)",
        "T.randint(7, {x}.shape, generator=T.Generator().manual_seed({small}))",
        exact=True,
    ),
    *_forms(
        "kept",
        "({f} + 25 / 64).copysign({g} + 0.25)", "{f}.to(T.{floating}).clone()", "{f}.masked_fill({y} > 0, 3)",
        "T.maximum({f}, {g}).relu() - T.minimum({f}, {g}).abs()", "{f}.fmod(2)",
        exact=True,
    ),
    *_forms(
        "kept",
        "{x}.flip({d})", "{x}.roll({small}, {d})", "{x}.repeat_interleave(2, {d})", "F.pad({x}, ({small}, 1), value=2)",
        "T.diag_embed({x}[..., :5], {offset})",
        rank=1,
    ),
    *_forms(
        "kept",
        "{x}.tril({offset})", "{x}.triu({offset})", "F.pad({image}, (1, 2, 0, 1), '{padding}')",
        "F.interpolate({image}, scale_factor=2)",
        rank=2,
    ),
    *_forms("view", "{x}.unfold({d}, {small}, {stride})", rank=1),
    *_forms("view", "{x}.diagonal({offset}, 0, -1)", rank=2),
    *_forms("sum", "{x}.cumsum({d})", "{x}.index_add({d}, {few}, {x}.index_select({d}, {few}))", rank=1),
    *_forms(
        "rounded",
        "{unit}.cumprod({d})", "({unit} / 8 + 1).prod({d})", "{unit}.logcumsumexp({d})", "{f}.var({d}, correction=0)",
        "{unit}.scatter_reduce({d}, {positions}, {unit} / 8 + 1, 'prod')",
        rank=1,
    ),
    *_forms(
        "kept",
        "{x}.sort(stable=True, dim={d}, descending={either}).values", "{x}.detach().topk({small}, {d}).values",
        "{x}.cummax({d}).values", "{x}.amax({d}, True) - {x}.amin({d}, True)",
        "{x}.detach().contiguous().median({d}).values",  # PyTorch's misreads a dimension with a stride of 0
        "{x}.scatter_reduce({d}, {positions}, {x} * 2, 'amax')", "{x}.scatter_reduce({d}, {positions}, -{x}, 'amin')",
        "{x}.scatter({d}, ({positions}).narrow({d}, 0, 1), {x} * 2)", "{x}.gather({d}, {positions})",
        rank=1, exact=True,
    ),
    *_forms(
        "whole",
        "{x}.argsort(stable=True, dim={d}, descending={either})", "{x}.cummin({d}).indices",
        "T.searchsorted({x}.sort().values.contiguous(), ({x} + 1).contiguous(), right={either})",
        rank=1, exact=True,
    ),
    *_forms("kept", "F.max_pool2d({image}, 2, {strides}, {margin})", rank=2, exact=True),
    *_forms(
        "sum",
        "F.conv2d({image}, {kernel}, None, {strides}, {margin}, {stride})", "F.conv2d({image}, {kernel}, padding=2)",
        "F.conv2d({image}, {kernel}.sum(0)[:, None], None, {strides}, 1, groups={image}.shape[1])",
        "F.conv_transpose2d({image}, {kernel}.transpose(0, 1), None, {strides}, {margin})",
        "F.conv1d({image}[:, :, 0], {kernel}[:, :, 0], None, {stride}, {margin})",
        rank=2,
    ),
    *_forms(
        "rounded",
        "F.avg_pool2d({image}, 2, {strides}, {margin})", "T.linalg.cholesky({definite})", "T.linalg.inv({regular})",
        "T.linalg.det({regular})", "T.linalg.slogdet({regular})[1]", "T.linalg.solve({regular}, {square}.mT)",
        "T.linalg.solve_triangular({definite}, {square}, upper={either})",
        "T.linalg.qr({definite}).R ** 2", "T.linalg.qr({definite}[..., :3]).Q ** 2",  # rounding can decide the signs
        rank=2,
    ),
    *_forms(
        "rounded",
        "T.scan(lambda c, r: ({step}, c * r), {f}[0], {f}[:9])[1]",
        "T.scan(lambda c, r: ({step}, None), T.ones_like({f}.sum(0)), {unit}[:40])[0]",
        "T.scan(lambda cs, r: ((lambda c: ((cs[1], {step}), c))(cs[0])), ({f}[0], {f}[-1]), {unit}[:5])[1]",
        "T.vmap(lambda c, r: {step})({f}, {unit})",
        rank=1,
    ),
    *_forms(
        "rounded",
        "(lambda w: T.scan(lambda h, _: ((h @ w.mT).tanh(), None), w[:17], length={small} + 1)[0])({weight})",
        "T.cond({flag}, lambda c, r: {step}, lambda c, r: c - r, ({f}, {unit}))",
        "T.while_loop(lambda i, c, r: i < {count}, lambda i, c, r: (i + 1, {step}, c), "
        "(T.tensor(0), {f}, {unit}), 3)[1]",
        "T.while_loop(lambda i, c, r: i < {count}, lambda i, c, r: (i + 1, ({step}).detach(), r), "
        "(T.tensor(0), {f}.detach(), {unit}.detach()))[1]",
    ),
    *_forms("kept", "T.cond({flag}, lambda: {x} + 1, lambda: {x} * 2)"),
]  # fmt: skip


class _Holes:
    """Source for the parts of a form. Each has the same value wherever it appears."""

    def __init__(self, writer, form):
        self._writer, self.operands = writer, []
        self._form, self._pick = form, writer.pick
        self.small, self.stride, self.margin = self._pick(1, 2, 3), self._pick(1, 1, 2), self._pick(0, 1)
        self.offset, self.either, self.strides = self._pick(-1, 0, 0, 2), self._pick(True, False), self._pick(*_STRIDES)
        self.padding = self._pick("reflect", "replicate", "circular")
        self.integer = self._pick("uint8", "int8", "int16", "int32", "int64")
        self.floating = self._pick(*writer.FLOAT_TYPES)

    def filled(self, text):
        return text.format(**{name: getattr(self, name) for _, name, _, _ in Formatter().parse(text) if name})

    def _operand(self, **needs):
        self.operands.append(self._writer.value(exact=self._form.exact, **needs))
        return self.operands[-1]

    def _as_float(self, name, text):
        dtype = self._writer.values[self.x].dtype
        wanted = dtype._name if dtype.is_floating_point else self._writer.float_type
        return text if self._writer.values[name].dtype._name == wanted else f"{text}.to(T.{wanted})"

    @cached_property
    def x(self):
        return self._operand(rank=self._form.rank)

    @cached_property
    def _other(self):
        return self._operand()

    @cached_property
    def y(self):
        """Broadcasts to `x`."""
        return self._writer.fitted(self._other, self._writer.shape(self.x))

    @cached_property
    def d(self):
        return self._writer.dim(self.x)

    @property
    def f(self):
        return self._as_float(self.x, self.x)

    @property
    def g(self):
        return self._as_float(self._other, self.y)

    @property
    def whole(self):
        return f"{self.x}.int().to(T.{self.integer})"

    @property
    def unit(self):
        return self.filled("({f} / ({f} * {f} + 1))")

    @property
    def above_1(self):
        return self.filled("({f} * {f} + 1)")

    @cached_property
    def positions(self):
        return self._writer.positions(self.x, self.d, self._writer.value(exact=True))

    @cached_property
    def few(self):
        return f"({self._writer.value(exact=True)} * 7).long().flatten()[:5] % {self.x}.shape[{self.d}]"

    @cached_property
    def count(self):
        return f"({self._writer.value(exact=True)} > 0).sum() % 5"

    @property
    def flag(self):
        return f"{self.count} > 1"

    @property
    def step(self):
        shape = self._writer.shape(self.x)
        return self.filled(self._pick(*_STEPS, *_MATRIX_STEPS * 3 * (len(shape) > 2 and 0 not in shape)))

    @property
    def leaf(self):
        return self._pick(*(each.name for each in self._writer.program.arguments if each.requires_grad))

    @property
    def derived(self):
        return self._pick(*[name for name in self._writer.storage if self._writer.values[name].requires_grad][-2:])

    @property
    def image(self):
        rank = len(self._writer.shape(self.x))
        return self.f + {2: "[None, None]", 3: "[None]", 4: "", 5: "[0]"}[rank] + "[:3, :20, :20, :40]"

    @cached_property
    def kernel(self):
        """It depends on another operand, so it has a gradient too."""
        sizes = f"{self._pick(1, 3, 17)}, {self.image}.shape[1], {self._pick(1, 2, 3)}, {self._pick(1, 2, 3)}"
        pattern = f"(T.arange(T.Size(({sizes})).numel()) % 3 - 1).reshape({sizes})"
        return f"({pattern} * {self._as_float(self._other, self._other)}.flatten()[-1])"

    @property
    def weight(self):
        """Large enough for the product routine."""
        return f"(T.arange(576).reshape(24, 24) % 7 - 3).to({self.f}.dtype) * {self.unit}.flatten()[-1] / 16"

    @cached_property
    def _side(self):
        return min(self._pick(2, 3, 5, 9, 17), *self._writer.shape(self.x)[-2:])

    @property
    def square(self):
        return f"{self.unit}[..., :{self._side}, :{self._side}]"

    @property
    def _identity(self):
        return f"T.eye({self._side}, dtype={self.f}.dtype)"

    @property
    def regular(self):
        """Far from singular, and in need of pivoting."""
        return f"({self.square} / {self._side + 1} + {self._identity}.roll(1, 0))"

    @property
    def definite(self):
        return f"({self.square} @ {self.square}.mT / {self._side + 1} + {self._identity})"


class FullWriter(Writer):
    """For a third of the seeds, the first `len(FORMS)` among them, the program is to hold each form in turn."""

    DTYPES = tuple(each._name for each in dtypes.ALL if not each._is_half)
    FLOAT_TYPES = (*["float32"] * 7, *["float64"] * 5, "float16", "bfloat16")
    LENGTHS = (1, 2, 2, 2, 3, 3, 3, 4, 4, 7)
    _FEATURED_TRIES = 6

    def __init__(self, seed, *rest, **options):
        super().__init__(seed, *rest, **options)
        if self.symbolic:  # a library captures and compiles it once for each range of sizes
            self.LENGTHS = (1, 1, 2, 2, 3)
        turn, number = divmod(seed, len(FORMS))
        self._featured, self._wait = None if turn % 3 else FORMS[number], self.pick(0, 0, 0, 1, 1)

    def kinds(self):
        return {**super().kinds(), lambda: self._written(self.pick(*FORMS)): 12}

    def add_line(self):
        length = len(self.program.lines)
        for _ in range(self._FEATURED_TRIES if self._featured and length >= self._wait else 0):
            with suppress(IndexError, ValueError):
                self.define(*self._written(self._featured))
            if len(self.program.lines) > length:
                self._featured = None
                return
        super().add_line()

    def _written(self, form):
        holes = _Holes(self, form)
        text = holes.filled(form.text)
        if form.grade == "view":
            self.storage[holes.x].is_writable = False  # its windows may overlap
            return text, self.storage[holes.x]
        if form.grade in ("kept", "sum"):
            return text, (self.grade if form.grade == "kept" else self.summed)(*holes.operands)
        return text, Grade[form.grade.upper()]
