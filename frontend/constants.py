"""Mathematical constants, and the limits of each dtype."""

from __future__ import annotations

from math import e as e, inf as inf, nan as nan, pi as pi

from aotgrad.frontend.functions.promotion import require_dtype
from aotgrad.runtime import dtypes
from aotgrad.runtime.dtypes import Kind


class _Limits:
    def __init__(self, type: dtypes.dtype, kind: Kind) -> None:
        name = self.__class__.__name__
        self._dtype = require_dtype(name, type)
        if self._dtype._kind is not kind:
            raise TypeError(f"{name}: expected a dtype of the {kind.name.lower()} kind, got {type}")
        self.bits = 8 * self._dtype.itemsize
        self.dtype = self._dtype._name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and self._dtype is other._dtype

    def __hash__(self) -> int:
        return hash(self._dtype)


class finfo(_Limits):
    """The limits of a float dtype: `min`, `max`, `eps`, `tiny`, `resolution` and `bits`."""

    def __init__(self, type: dtypes.dtype | None = None) -> None:
        super().__init__(type or dtypes.get_default_dtype(), Kind.FLOAT)
        limits = self._dtype._limits
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)
        self.resolution = 10.0**-limits.precision

    def __repr__(self) -> str:
        names = "resolution min max eps smallest_normal tiny".split()
        return f"finfo({', '.join(f'{name}={getattr(self, name):g}' for name in names)}, dtype={self.dtype})"


class iinfo(_Limits):
    """The limits of an integer dtype: `min`, `max` and `bits`."""

    def __init__(self, type: dtypes.dtype) -> None:
        super().__init__(type, Kind.INTEGER)
        limits = self._dtype._limits
        self.min, self.max = int(limits.min), int(limits.max)

    def __repr__(self) -> str:
        return f"iinfo(min={self.min:g}, max={self.max:g}, dtype={self.dtype})"
