"""The operators that `aotgrad.library` made, as `aotgrad.ops.<namespace>.<name>`."""

from aotgrad.frontend.library import Namespace as _Namespace

__all__: list[str] = []


def __getattr__(name: str) -> _Namespace:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Namespace(name)
