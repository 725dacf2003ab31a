"""Special functions, under SciPy's names."""

from aotgrad.frontend.functions.elementwise import round
from aotgrad.frontend.functions.primitives import (
    digamma,
    digamma as psi,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    lgamma as gammaln,
    log1p,
    sigmoid as expit,
)
from aotgrad.frontend.functions.reductions import log_softmax, logsumexp, softmax
from aotgrad.frontend.functions.special import entr, logit, multigammaln, ndtr, polygamma, sinc, xlog1py, xlogy

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfinv", "exp2", "expit", "expm1", "gammaln", "log1p", "log_softmax", "logit",
    "logsumexp", "multigammaln", "ndtr", "polygamma", "psi", "round", "sinc", "softmax", "xlog1py", "xlogy",
]  # fmt: skip
