"""Measures the error of the compiler's own maths. Run it to print the table in docs/accuracy.md."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import mpmath
import numpy as np
from compiler_helpers import TARGETS, run_native
from scipy import special

import aotgrad
from aotgrad.ir import ops
from aotgrad.ir.op import OPS

FLOATS = [np.float32, np.float64]
COUNT = 8000
# mpmath judges float64 where NumPy has no long double function. It is slow, so it gets fewer points.
SLOW_SHARE = 40


def erf(x):
    """By its series of positive terms, since NumPy has none."""
    size = np.minimum(np.abs(x), 7)
    term = total = size
    for n in range(1, 200):
        term = term * 2 * size * size / (2 * n + 1)
        total = total + term
    return np.copysign(total * np.exp(-size * size) / np.sqrt(np.arctan(x.dtype.type(1))), x)


def sigmoid(x):
    """Zero once exp(-x) overflows the narrower type, as in eager mode and PyTorch."""
    growth = np.exp(-x)
    return np.where(np.isinf(growth.astype(np.float32 if x.dtype == np.float64 else np.float64)), 0, 1 / (1 + growth))


def precisely(rough, exact):
    """SciPy's `rough` is enough to judge float32, and knows poles and limits. mpmath's `exact` does the rest."""

    def refined(x):
        with mpmath.workdps(25):
            return np.longdouble(mpmath.nstr(exact(mpmath.mpf(x)), 22))

    def reference(x):
        if x.dtype == np.float64:
            return rough(x)
        x = x.astype(np.float64)
        result = rough(x).astype(np.longdouble)
        regular = np.isfinite(x) & np.isfinite(result) & (result != 0)
        result[regular] = [refined(each) for each in x[regular]]
        return result

    return reference


def rough_erfc(x):
    """SciPy's own gives 0 in place of subnormal results."""
    return np.where(x > 1, special.erfcx(x) * np.exp(-x * x), special.erfc(x))


def rough_erfinv(x):
    return np.copysign(special.erfinv(x), x)


def rough_lgamma(x):
    return np.where(np.isinf(x), np.inf, np.where(np.abs(x) < 1e-300, -np.log(np.abs(x)), special.gammaln(x)))


def rough_trigamma(x):
    """By reflection below 0, where SciPy takes time in proportion to x."""
    direct = special.zeta(2, np.where(x < 0, 1 - x, np.minimum(x, 1e308)))
    return np.where(x < 0, (np.pi / np.sin(np.pi * (x - np.rint(x)))) ** 2 - direct, np.where(x == np.inf, 0, direct))


def exact_trigamma(x):
    return mpmath.psi(1, x) if x > 0 else (mpmath.pi / mpmath.sinpi(x)) ** 2 - mpmath.psi(1, 1 - x)


def logit(x):
    return np.where(x < 0.25, np.log(x / (1 - x)), np.log1p((2 * x - 1) / (1 - x)))


SMALL_EXPONENTS = [-16, -13, -6, -3, -2.5, -1.5, 1.5, 5, 12, 15.5]


def small_powers(x):
    """A row for each exponent."""
    rows = ops.expand(x, shape=(len(SMALL_EXPONENTS), *x.type.shape))
    for start, exponent in enumerate(SMALL_EXPONENTS):
        row = ops.reshape(ops.pow(x, exponent), shape=(1, *x.type.shape))
        rows = ops.slice_update(rows, row, dim=0, start=start, step=1)
    return rows


def exact_small_powers(x):
    return np.power(x, np.array(SMALL_EXPONENTS, x.dtype)[:, None])


def edge_values(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, limits.eps, 0.5, 1, 1.5, 2, 2.5, 3, 1e10, limits.max, np.inf]
    return np.array([np.nan, *sizes, *(-each for each in map(dtype, sizes))], dtype)


@functools.cache
def whole_range(dtype, count=COUNT):
    """Every magnitude, with more points where the functions bend, overflow, or pass through zero."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(count * limits.bits // 8), dtype)
    spans = [rng.uniform(-limit, limit, count) for limit in (0.01, 1, 7, 40, 110, 750, 2.0**16, 2.0**31)]
    quarter_turns = np.concatenate([np.arange(count), rng.integers(0, 2**30, count)]) * (np.pi / 2)
    bends = np.array([1, -1, math.sqrt(0.5), *np.log([limits.max, limits.tiny, limits.smallest_subnormal])])
    near = np.outer(bends, 1 + np.arange(-200, 200) * limits.eps).ravel()
    return np.concatenate([edge_values(dtype), any_bits, np.concatenate([*spans, quarter_turns, near]).astype(dtype)])


def every_magnitude(dtype, count):
    return (whole_range(dtype, count),)


def up_to_one(dtype, count):
    """With more points towards -1 and 1, where the slope grows without bound."""
    rng = np.random.default_rng(2)
    near_one = 1 - np.exp(rng.uniform(np.log(np.finfo(dtype).eps / 2), 0, count))
    inside = np.concatenate([near_one, -near_one, rng.uniform(-1, 1, 2 * count)])
    return (np.concatenate([whole_range(dtype, count), inside.astype(dtype)]),)


def from_one(dtype, count):
    with np.errstate(invalid="ignore"):
        return (2 - up_to_one(dtype, count)[0],)


def thinned(points, keep=lambda x: np.ones(x.shape, bool)):
    def fewer(dtype, count):
        (x,) = points(dtype, count if dtype is np.float32 else count // SLOW_SHARE)
        is_edge = np.arange(len(x)) < len(edge_values(dtype))
        return (x[keep(x) & (is_edge | (np.arange(len(x)) % 3 == 0))],)

    return fewer


def gamma_range(dtype, count):
    """With more points where the methods change over, and close to the poles."""
    rng = np.random.default_rng(3)
    by_poles = rng.integers(-20, 3, count) + rng.choice([-1, 1], count) * np.exp(rng.uniform(-36, 0, count))
    more = np.concatenate([rng.uniform(-12, 12, 8 * count), by_poles])
    return (np.concatenate([whole_range(dtype, count), more.astype(dtype)]),)


def two_legs(dtype, count):
    """Unrelated in size, and of one size."""
    rng, x = np.random.default_rng(4), whole_range(dtype, count)
    edges = [each.ravel() for each in np.meshgrid(edge_values(dtype), edge_values(dtype))]
    with np.errstate(all="ignore"):
        similar = (x * rng.uniform(-2, 2, len(x))).astype(dtype)
    return np.concatenate([x, x, edges[0]]), np.concatenate([rng.permutation(x), similar, edges[1]])


def power_arguments(dtype, count):
    rng, limits = np.random.default_rng(1), np.finfo(dtype)
    logs = np.log([limits.smallest_subnormal, limits.max]).astype(float)
    bases = np.concatenate([np.exp(rng.uniform(*logs, count)), rng.uniform(0.5, 2, count), rng.normal(1, 1e-4, count)])
    bases = bases.astype(dtype)[bases.astype(dtype) != 1]
    exponents = rng.uniform(*logs * 1.02, len(bases)) / np.log(bases.astype(float))  # results of every magnitude
    edges = [each.ravel() for each in np.meshgrid(edge_values(dtype), edge_values(dtype))]
    x = np.concatenate([bases, -bases, edges[0]]).astype(dtype)
    return x, np.concatenate([exponents, np.round(exponents), edges[1]]).astype(dtype)


def ulp_errors(actual, exact, floor):
    """NaN and signs must match. Infinity counts as the number after the largest.

    A result smaller than `floor` is judged in the units of `floor`.
    """
    limits, wide = np.finfo(actual.dtype), exact.dtype.type
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(exact))
    numbers = ~np.isnan(exact)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(exact[numbers]))
    np.testing.assert_array_equal(actual[np.isinf(exact)], exact[np.isinf(exact)])
    exponent = np.frexp(np.clip(np.fmax(np.abs(exact), floor)[numbers], limits.tiny, limits.max))[1]
    top = np.ldexp(wide(1), limits.maxexp)
    got, exact = (np.clip(each[numbers].astype(wide), -top, top) for each in (actual, exact))
    return np.abs(got - exact) / np.ldexp(wide(limits.eps), exponent - 1)


class Subject(NamedTuple):
    function: Callable
    """Over graph nodes, or over tensors if `is_composite`."""
    reference: Callable
    points: Callable = every_magnitude
    floor: Callable = lambda *arguments: 0
    is_composite: bool = False

    def results(self, arguments):
        if self.is_composite:
            compiled = aotgrad.compile(lambda *xs: self.function(*xs), fullgraph=True)
            return [compiled(*map(aotgrad.from_numpy, arguments)).numpy()]
        return [run_native(self.function, *arguments, target=target)[0] for target in TARGETS.values()]

    def worst_error(self, dtype, count=COUNT):
        """Over all the points and targets."""
        arguments, wide = self.points(dtype, count), np.float64 if dtype is np.float32 else np.longdouble
        with np.errstate(all="ignore"):
            exact, floor = self.reference(*(each.astype(wide) for each in arguments)), self.floor(*arguments)
            return max(ulp_errors(actual, exact, floor).max() for actual in self.results(arguments))


LGAMMA = precisely(rough_lgamma, lambda x: mpmath.loggamma(x).real)
DIGAMMA = precisely(special.digamma, mpmath.digamma)
NOT_NEGATIVE, NEGATIVE = thinned(gamma_range, lambda x: ~(x < 0)), thinned(gamma_range, lambda x: x < 0)
FROM_NUMPY = [op for op in OPS.values() if getattr(op, "doc", None) and isinstance(op.evaluate, np.ufunc)]

SUBJECTS = {
    **{op.name: Subject(op, op.evaluate) for op in FROM_NUMPY},  # some get better points below
    "rsqrt": Subject(ops.rsqrt, lambda x: 1 / np.sqrt(x)),
    "pow": Subject(ops.pow, np.power, power_arguments),
    "pow by a constant": Subject(small_powers, exact_small_powers),
    "hypot": Subject(ops.hypot, np.hypot, two_legs),
    "tan": Subject(aotgrad.tan, np.tan, is_composite=True),
    "asin": Subject(ops.asin, np.arcsin, up_to_one),
    "acos": Subject(ops.acos, np.arccos, up_to_one),
    "atan": Subject(aotgrad.atan, np.arctan, is_composite=True),
    "atan2": Subject(ops.atan2, np.arctan2, two_legs),
    "asinh": Subject(ops.asinh, np.arcsinh, up_to_one),
    "acosh": Subject(ops.acosh, np.arccosh, from_one),
    "atanh": Subject(ops.atanh, np.arctanh, up_to_one),
    "sigmoid": Subject(ops.sigmoid, sigmoid),
    "logit": Subject(aotgrad.logit, logit, up_to_one, is_composite=True),
    "erf": Subject(ops.erf, erf),
    "erfc": Subject(ops.erfc, precisely(rough_erfc, lambda x: mpmath.erfc(max(x, -9))), thinned(gamma_range)),
    "erfinv": Subject(ops.erfinv, precisely(rough_erfinv, mpmath.erfinv), thinned(up_to_one)),
    "lgamma": Subject(ops.lgamma, LGAMMA, NOT_NEGATIVE),
    "digamma": Subject(ops.digamma, DIGAMMA, NOT_NEGATIVE),
    "trigamma": Subject(lambda x: ops.zeta(2, x), precisely(rough_trigamma, exact_trigamma), thinned(gamma_range)),
    # Between the poles these pass through zero as a difference of larger terms.
    "lgamma below 0": Subject(ops.lgamma, LGAMMA, NEGATIVE, floor=lambda x: np.maximum(2, special.gammaln(1 - x))),
    "digamma below 0": Subject(ops.digamma, DIGAMMA, NEGATIVE, floor=lambda x: np.maximum(2, special.digamma(1 - x))),
}

if __name__ == "__main__":
    print("| Function | float32 | float64 |\n|---|---|---|")
    for name, subject in SUBJECTS.items():
        worst = (subject.worst_error(dtype, 5 * COUNT) for dtype in FLOATS)
        print(f"| {name} |", *(f"{error:.2f} |" for error in worst), flush=True)
