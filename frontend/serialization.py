"""`save` and `load`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from aotgrad.frontend.checkpoints import files, reading, writing
from aotgrad.frontend.errors import reject_options
from aotgrad.frontend.modes import require_python
from aotgrad.runtime import devices

# Built libraries write and check the same version.
_VERSION = "1"
_STRUCTURE = "aotgrad.structure"

Place = devices.device | str


def save(obj: object, f: files.File, **unsupported: object) -> None:
    """Write tensors and plain values, nested in containers, to a path or a binary file, as safetensors.

    A path holds either its old content or all of the new, whatever goes wrong.
    """
    reject_options("save", **dict.fromkeys(unsupported, True))
    require_python("saves a file")
    arrays, structure = writing.taken_apart(obj)
    text = json.dumps(structure, separators=(",", ":"))
    files.write(f, arrays, {"format": "pt", "aotgrad": _VERSION, _STRUCTURE: text})


def load(
    f: files.File,
    map_location: Place | Mapping[str, Place] | None = None,
    *,
    weights_only: bool | None = None,
    **unsupported: object,
) -> Any:
    """Read what `save` wrote, or any other safetensors file as a dict. No code runs, whatever `weights_only` is."""
    reject_options("load", **{name: bool(value) for name, value in unsupported.items()})
    if not isinstance(map_location, Place | Mapping | None):
        raise NotImplementedError("load: a function as map_location is not supported; pass a device, or a dict of them")
    require_python("loads a file")

    def place(saved_on: str) -> devices.device:
        target = map_location.get(saved_on) if isinstance(map_location, Mapping) else map_location
        return devices.available("load", target or saved_on)

    arrays, metadata = files.read(f)
    if (version := metadata.get("aotgrad", _VERSION)) != _VERSION:
        raise RuntimeError(f"load: the file has version {version}, and this release reads up to {_VERSION}")
    try:
        structure = json.loads(metadata[_STRUCTURE]) if _STRUCTURE in metadata else None
        return reading.put_together(arrays, structure or reading.flat_structure(arrays, metadata), place)
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise RuntimeError(f"load: the file's structure is damaged: {error!r}") from None
