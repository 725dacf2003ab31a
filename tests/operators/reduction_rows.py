"""Rows for reductions and products."""

import numpy as np
from operator_cases import (
    BITS,
    FLOATS,
    INF,
    NAN,
    NUMBERS,
    DType,
    OpCase,
    args,
    data,
    fixed,
    normal,
    positive,
    spaced,
)

TIES = data([[1, 3, 3, 2], [0, 0, 0, 0], [-1, -1, 4, 5]])
NOT_FINITE = fixed([[1, NAN, 2, NAN], [INF, 1, INF, 0], [-INF, -INF, -INF, -INF], [INF, -INF, 0, 1]])
ZEROS = data([[2, 3, -4, 0.5], [2, 0, 3, -1], [0, 5, 0, 2], [0, 0, 0, 7]])
BAD_DIMS = [(IndexError, args(normal(2, 3), 2)), (RuntimeError, args(normal(2, 3), (1, -1)))]
NOTHING_TO_CHOOSE = (IndexError, args(normal(3, 0), 1))


def along_one(make=normal):
    return [
        args(make(3, 37), 1),
        args(make(5, 19).T, 0, keepdim=True),
        args(spaced(make(2, 11, 3)), -2),
        args(make(), 0),
    ]


def along_several(make=normal):
    return [*along_one(make), args(make(3, 5, 7), (0, 2)), args(make(2, 3, 4), [-1, 1], keepdim=True)]


def whole(make=normal):
    return [args(make(5, 9).T)]


def axis_of(x, dim):
    return None if dim is None or not x.ndim else dim if isinstance(dim, int) else tuple(dim)


def folding(function):
    return lambda x, dim=None, keepdim=False, **options: function(x, axis_of(x, dim), keepdims=keepdim, **options)


def with_positions(values, positions):
    return lambda x, dim, keepdim=False: (folding(values)(x, dim, keepdim), folding(positions)(x, dim, keepdim))


def mean(x, axis, keepdims):
    return x.sum(axis, keepdims=keepdims) / np.ones_like(x).sum(axis, keepdims=keepdims)


def variance(x, dim=None, keepdim=False, unbiased=True, correction=None):
    axis = axis_of(x, dim)
    freedom = np.ones_like(x).sum(axis, keepdims=keepdim) - (int(unbiased) if correction is None else correction)
    return ((x - mean(x, axis, True)) ** 2).sum(axis, keepdims=keepdim) / np.maximum(freedom, 0)


def deviation(*given, **options):
    return np.sqrt(variance(*given, **options))


def with_mean(spread):
    return lambda x, dim=None, keepdim=False, **options: (
        spread(x, dim, keepdim, **options),
        folding(mean)(x, dim, keepdim),
    )


def norm(x, p=2, dim=None, keepdim=False):
    if p == 0:
        return folding(np.sum)((x != 0).astype(x.dtype), dim, keepdim)
    if np.isinf(p):
        return folding(np.max if p > 0 else np.min)(np.abs(x), dim, keepdim)
    return folding(np.sum)(np.abs(x) ** p, dim, keepdim) ** (1 / p)


def log_softmax(x, dim):
    shifted = x - x.max(axis_of(x, dim), keepdims=True, initial=-INF)
    return shifted - np.log(np.exp(shifted).sum(axis_of(x, dim), keepdims=True))


def spread_row(name, reference, not_finite=NOT_FINITE):
    inputs = [
        args(normal(3, 37), 1),
        args(normal(5, 19).T + 20, 0, keepdim=True),
        args(normal(3, 5, 7), (0, 2), correction=0.5),
        args(normal(4, 5), unbiased=False),
    ]
    edges = [args(TIES, 1), args(fixed(normal(3, 1)), 1), args(fixed(normal(3, 0)), 1), args(not_finite, 1)]
    return OpCase(name, reference, inputs, edges, BAD_DIMS, dtypes=FLOATS, refuses=BITS)


def softmax_row(name, reference, **fields):
    inputs = [args(normal(3, 37), 1), args(normal(5, 19).T, 0), args(normal(2, 11, 3), dim=-2), args(normal(), 0)]
    edges = [args(data([[1000, 0, 999], [-INF, 1, 2]]), 1), args(NOT_FINITE, 1), args(normal(3, 0), 1)]
    return OpCase(name, reference, inputs, edges, BAD_DIMS[:1], dtypes=FLOATS, refuses=BITS, **fields)


def product_row(name, reference, inputs, misfits):
    errors = [(RuntimeError, each) for each in misfits]
    return OpCase(name, reference, inputs, errors=errors, dtypes=NUMBERS, refuses=["bool"])


def near_one(*shape):
    return np.array(np.sign(normal(*shape)) * (0.7 + positive(*shape) / 5))


CHOICE_EDGES = [args(TIES, 1), args(NOT_FINITE, 1), args(normal(0, 3), 1)]
EMPTY = [args(normal(3, 0), 1), args(normal(0, 3), 1)]

ROWS = [
    OpCase("sum", folding(np.sum), [*along_several(), *whole(), *EMPTY], [args(NOT_FINITE, 1)], BAD_DIMS),
    OpCase("sum dtype", folding(np.sum), [args(normal(3, 5), 1, dtype=DType("float64"))]),
    OpCase("sum in NumPy's words", np.sum, [args(normal(3, 5), axis=1, keepdims=True)], dtypes=FLOATS),
    OpCase(
        "prod",
        folding(np.prod),
        [*along_one(near_one), *whole(near_one), *EMPTY, args(ZEROS, 1), args(ZEROS, 0, keepdim=True)],
        [args(NOT_FINITE, 1), args(near_one(300, 9), 0)],
        [*BAD_DIMS[:1], (TypeError, args(normal(2, 3), (0, 1)))],
    ),
    OpCase(
        "prod dtype",
        folding(np.prod),
        [args(ZEROS, 1, dtype=DType("float64")), args(fixed(ZEROS), 1, dtype=DType("bool"))],
    ),
    OpCase(
        "mean",
        folding(mean),
        [*along_several(), *whole()],
        [args(NOT_FINITE, 1), *EMPTY],
        BAD_DIMS,
        dtypes=FLOATS,
        refuses=BITS,
    ),
    spread_row("var", variance),
    spread_row("std", deviation),
    # For a row with an infinity, PyTorch's running mean is NaN, where its `mean` and ours are infinite.
    spread_row("var_mean", with_mean(variance), NOT_FINITE[:1]),
    spread_row("std_mean", with_mean(deviation), NOT_FINITE[:1]),
    OpCase(
        "count_nonzero",
        lambda x, dim=None: np.count_nonzero(x, axis_of(x, dim)),
        [args(ZEROS, 1), args(TIES.T), args(normal(2, 3, 4), (0, -1)), args(normal(), 0), *EMPTY],
        [args(NOT_FINITE, 0)],
        BAD_DIMS,
    ),
    OpCase(
        "norm",
        norm,
        [*whole(), *(args(normal(3, 7), p, 1) for p in (1, 2, 3, 0.5, -1, INF, -INF)), args(normal(3, 4), 2, 0, True)],
        [*(args(TIES, p, 1) for p in (0, 1, 2, 3, 0.5, INF)), args(NOT_FINITE, 0, 1)],
        [
            *((RuntimeError, args(normal(0), p)) for p in (INF, -1)),
            (RuntimeError, args(normal(2), "max")),
            (RuntimeError, args(normal(2, 2, 2), "fro", (0, 1, 2))),
        ],
        [("nuc", args(normal(2, 2), "nuc"))],
        dtypes=FLOATS,
        refuses=BITS,
    ),
    OpCase("norm of one element", np.abs, [args(data(-1e30)), args(data(1e-30))], dtypes=["float32"]),
    OpCase("amax", folding(np.max), [*along_several(), *whole()], CHOICE_EDGES, [*BAD_DIMS, NOTHING_TO_CHOOSE]),
    OpCase("amin", folding(np.min), [*along_several(), *whole()], CHOICE_EDGES, [*BAD_DIMS, NOTHING_TO_CHOOSE]),
    OpCase("max", np.max, whole(), [args(TIES), args(NOT_FINITE)], [(RuntimeError, args(normal(0)))]),
    OpCase("min", np.min, whole(), [args(TIES), args(NOT_FINITE)], [(RuntimeError, args(normal(0)))]),
    OpCase("max along", with_positions(np.max, np.argmax), along_one(), CHOICE_EDGES, [NOTHING_TO_CHOOSE]),
    OpCase("min along", with_positions(np.min, np.argmin), along_one(), CHOICE_EDGES, [NOTHING_TO_CHOOSE]),
    *(
        OpCase(
            name,
            folding(getattr(np, name)),
            [*along_one(), *whole(), args(normal(2, 3), keepdim=True)],
            CHOICE_EDGES,
            [NOTHING_TO_CHOOSE, (IndexError, args(normal(0)))],
            dtypes=NUMBERS,
            refuses=["bool"],
        )
        for name in ("argmax", "argmin")
    ),
    OpCase("any", folding(np.any), [*along_several(), *whole(), *EMPTY, args(TIES, ())], CHOICE_EDGES, BAD_DIMS),
    OpCase("all", folding(np.all), [*along_several(), *whole(), *EMPTY, args(TIES, ())], CHOICE_EDGES, BAD_DIMS),
    OpCase(
        "logsumexp",
        folding(lambda x, axis, keepdims: np.logaddexp.reduce(x, axis, keepdims=keepdims) if x.ndim else x),
        along_several(),
        [args(fixed([[1000, 0, 999], [-INF, 1, 2]]), 1), args(NOT_FINITE, 1), *EMPTY],
        BAD_DIMS,
        promotes=True,
    ),
    softmax_row("softmax", lambda x, dim: np.exp(log_softmax(x, dim))),
    softmax_row("log_softmax", log_softmax),
    OpCase(
        "F.softmax",
        lambda x, dim, dtype: np.exp(log_softmax(x.astype(dtype), dim)),
        [args(normal(3, 5), 1, dtype=DType("float64"))],
    ),
    OpCase("F.log_softmax", log_softmax, [args(normal(3, 5), dim=0)], dtypes=FLOATS),
    product_row(
        "matmul",
        np.matmul,
        [
            args(normal(5, 7), normal(9, 7).T),
            args(normal(19, 23), normal(23, 21)),
            args(normal(7), normal(7)),
            args(normal(7), normal(7, 3)),
            args(normal(2, 3, 7), normal(7)),
            args(normal(7), normal(2, 7, 3)),
            args(normal(2, 1, 3, 5), normal(4, 5, 2)),
            args(normal(3, 0), normal(0, 2)),
            args(normal(0, 3), normal(3, 2)),
        ],
        [
            args(normal(2, 3), normal(2, 3)),
            args(normal(), normal(3)),
            args(normal(2, 3, 3), normal(4, 3, 3)),
            args(normal(2, 2), np.ones((2, 2), "int64")),
        ],
    ),
    product_row("Tensor.__matmul__", np.matmul, [args(normal(3, 5), normal(5, 2))], []),
    product_row("mm", np.matmul, [args(spaced(normal(5, 7)), normal(7, 3))], [args(normal(3), normal(3, 3))]),
    product_row("bmm", np.matmul, [args(normal(2, 3, 5), normal(2, 5, 7))], [args(normal(1, 3, 3), normal(2, 3, 3))]),
    product_row("mv", np.matmul, [args(normal(7, 5).T, normal(7))], [args(normal(3, 3), normal(3, 3))]),
    product_row("dot", np.dot, [args(normal(37), spaced(normal(37)))], [args(normal(3), normal(4))]),
    OpCase("outer", np.outer, [args(normal(3), normal(17))], errors=[(RuntimeError, args(normal(2, 2), normal(2)))]),
]
