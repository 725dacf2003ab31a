"""A graph's code in the cache: a line of JSON, and then the object code."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aotgrad.codegen import cache
from aotgrad.ir.formulas import formula_of, size_of
from aotgrad.ir.graph import Graph
from aotgrad.ir.identity import Identity
from aotgrad.ir.sizes import Symbol


def cached_fields(
    graph: Graph, machine: str, symbols: Sequence[Symbol], make: Callable[[], Mapping[str, Any]]
) -> dict[str, Any]:
    """What `make` gives, or gave for an equal graph.

    That is `code`, `workspace_bytes`, the graph's own `faults` and `literals`, and any others that JSON can hold.
    """
    identity = Identity(graph)

    def entry() -> bytes:
        fields, literals = dict(make()), {id(each.array): number for each, number in identity.literals.items()}
        code: bytes = fields.pop("code")
        fields["workspace_bytes"] = formula_of(fields["workspace_bytes"])
        fields["faults"] = [identity.faults[each] for each in fields["faults"]]
        fields["literals"] = [literals[id(each)] for each in fields["literals"]]
        return json.dumps(fields).encode() + b"\n" + code

    key = f"{machine} {[(each.key, each.bounds) for each in symbols]}\n{identity.text}"
    header, _, code = cache.fetch(key, entry).partition(b"\n")
    fields, faults, literals = json.loads(header), list(identity.faults), list(identity.literals)
    fields["workspace_bytes"] = size_of(fields["workspace_bytes"], {each.key: each for each in symbols})
    fields["faults"] = [faults[number] for number in fields["faults"]]
    fields["literals"] = [literals[number].array for number in fields["literals"]]
    return {**fields, "code": code}
