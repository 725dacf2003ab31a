"""Switches for libraries that aotgrad does not use. Programs set them regardless, as they may on a CPU in PyTorch."""

from types import SimpleNamespace as _Switches

__all__ = ["cuda", "cudnn", "mps"]

cudnn = _Switches(enabled=True, benchmark=False, deterministic=False, allow_tf32=True, is_available=lambda: False)
cuda = _Switches(matmul=_Switches(allow_tf32=False), is_built=lambda: True)
mps = _Switches(is_available=lambda: False, is_built=lambda: False)
