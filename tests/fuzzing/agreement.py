"""When two runs of a program agree."""

from contextlib import contextmanager
from functools import cached_property
from unittest import mock

import numpy as np

from aotgrad.ir import ops
from aotgrad.ir.op import Op, Pointwise
from aotgrad.runtime import dtypes

# Relative to the largest element of a result, since terms of that size may cancel.
TOLERANCES = {dtypes.float64: 1e-11, dtypes.float32: 5e-5, dtypes.float16: 4e-3, dtypes.bfloat16: 3e-2}
_NOISY_RUNS = 4
_SPREADS_ALLOWED = 8
_CORRECTLY_ROUNDED = {ops.amax, ops.amin, ops.scatter_max, ops.scatter_min, ops.fmod, ops.check, ops.full, ops.literal}


@contextmanager
def _evaluating(run):
    usual = Op.run
    with mock.patch.object(Op, "run", lambda op, *rest: run(usual, op, *rest)):
        yield


def _may_round_otherwise(op, dtype):
    if not dtype.is_floating_point or op.moves_data or op in _CORRECTLY_ROUNDED:
        return False
    return not isinstance(op, Pointwise) or op.cost > ops.div.cost


def _jittered(array, rng):
    """By a few units in the last place. Whole numbers stay, since steps and kinks may rely on them."""
    dtype = dtypes.from_numpy(array.dtype)
    if not dtype.is_floating_point:
        return array
    wide = array.astype(np.float64)
    noise = rng.uniform(-2, 2, array.shape) * float(dtype._limits.eps)
    return np.asarray(np.where(wide == np.rint(wide), wide, wide * (1 + noise))).astype(array.dtype)


class Reference:
    """What eager mode gives. `observe` returns a list of arrays, and `exact` says which must match to the bit."""

    def __init__(self, observe, exact):
        used = {dtypes.float64}

        def run(usual, op, arrays, attrs, dtype):
            used.add(dtype)
            return usual(op, arrays, attrs, dtype)

        with _evaluating(run):
            self.arrays = observe()
        self._observe, self._exact = observe, exact(len(self.arrays))
        self._tolerance = max(TOLERANCES.get(each, 0) for each in used)
        self.is_ill_conditioned = False

    @cached_property
    def _spreads(self):
        """How far each result moves if eager mode rounds a little differently wherever a compiler may."""
        rng = np.random.default_rng(0)

        def run(usual, op, arrays, attrs, dtype):
            if not _may_round_otherwise(op, dtype):
                return usual(op, arrays, attrs, dtype)
            return _jittered(usual(op, [_jittered(each, rng) for each in arrays], attrs, dtype), rng)

        with _evaluating(run):
            runs = [self._observe() for _ in range(_NOISY_RUNS)]
        return [max(_distance(each[i], wanted) for each in runs) for i, wanted in enumerate(self.arrays)]

    def require_agreement(self, found, who, own_error=None):
        """A library that has an `own_error` is not expected to match to the bit."""
        assert len(found) == len(self.arrays), f"{who}: {len(found)} results for {len(self.arrays)}"
        for position, (got, wanted) in enumerate(zip(found, self.arrays, strict=True)):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), (
                f"{who}: result {position} is {got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
            )
            if not dtypes.from_numpy(wanted.dtype).is_floating_point:
                assert np.array_equal(got, wanted), f"{who}: result {position} has other whole numbers"
                continue
            distance, allowed = _distance(got, wanted), 0
            if own_error is not None or not self._exact[position]:
                sizes = np.abs(wanted.astype(np.float64))
                allowed = max(self._tolerance, own_error or 0) * sizes[np.isfinite(sizes)].max(initial=1)
                if distance > allowed:
                    self.is_ill_conditioned = True
                    allowed += _SPREADS_ALLOWED * self._spreads[position]
            assert distance <= allowed, f"{who}: result {position} is off by {distance:.3g}; {allowed:.3g} is allowed"


def _distance(got, wanted):
    """Infinite unless NaNs and infinities are the same."""
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    differs = (got != wanted) & ~(np.isnan(got) & np.isnan(wanted))
    return np.nan_to_num(np.abs(got[differs] - wanted[differs]), nan=np.inf, posinf=np.inf).max(initial=0)


def require_same_bits(first, second, who):
    for position, (one, other) in enumerate(zip(first, second, strict=True)):
        same = one.tobytes() == other.tobytes() or (np.isnan(one).any() and _distance(one, other) == 0)
        assert same, f"{who}: result {position} depends on the threads, or on memory that it should not read"


def assert_agree(program, actual, expected, context=""):
    """For executors that need only be close. Whole numbers still match exactly."""
    is_double = "float32" not in f"{program}{program.arguments}" and all(each.dtype != np.float32 for each in expected)
    message = f"{context}\n" + "\n".join(map(str, [*program.arguments, program]))
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), message
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, 0, (1e-10 if is_double else 2e-4) * scale, err_msg=message)
        else:
            np.testing.assert_array_equal(got, wanted, message)
