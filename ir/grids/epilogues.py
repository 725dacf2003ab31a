"""Let a product finish the pointwise work on its result, while that is still in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

from aotgrad.ir import sizes
from aotgrad.ir.grids.form import Grid, Level, Sweep, pointwise_sweep
from aotgrad.ir.loops.dependencies import Dependencies
from aotgrad.ir.loops.form import Buffer, Kernel, Product
from aotgrad.ir.loops.memory import users_of_temporaries
from aotgrad.ir.sizes import Size

# The product's patch stays in registers meanwhile.
_COSTLIEST_EPILOGUE = 400


@dataclass(eq=False)
class FusedProduct(Product):
    """The same as the product and then `epilogue`, which is how it runs if a library does the product."""

    epilogue: Grid = field(kw_only=True)
    levels: Sequence[Level] = field(kw_only=True)
    """The epilogue's, in the order in which they walk the result's memory."""
    keeps_result: bool = field(kw_only=True)
    """Whether anything else reads it."""

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys([*super().buffers, *self.epilogue.buffers]))

    @property
    def targets(self) -> set[Buffer]:
        return super().targets | self.epilogue.targets

    @cached_property
    def starts(self) -> dict[Buffer, int]:
        starts = dict(self.epilogue.starts)
        for buffer, offset, _ in (*self.reads, *self.writes):
            starts[buffer] = min(start := sizes.constant_term(offset), starts.get(buffer, start))
        return {buffer: starts[buffer] for buffer in self.buffers if buffer in starts}


def fuse_epilogues(kernels: Sequence[Kernel]) -> list[Kernel]:
    """The pair runs where the product did, or else where the epilogue did."""
    users, result = users_of_temporaries(kernels), dict(enumerate(kernels))
    before = Dependencies()

    def fused_at(position: int, grid: Grid, sweep: Sweep) -> int:
        """Where `grid` now runs."""
        for earlier in sorted({before.last_write([each]) for each in grid.buffers}, reverse=True):
            product = result.get(earlier)
            if type(product) is not Product or grid.targets.intersection(product.buffers):
                continue
            if (levels := _levels_over(product, sweep)) is None:
                continue
            out, operands = product.out.buffer, (product.a.buffer, product.b.buffer)
            if max(before.last_check, before.last_conflict(grid)) == earlier:
                kept, gone = earlier, position
            elif max(before.last_touch([out]), before.last_write(operands)) == earlier:
                kept, gone = position, earlier
            else:
                continue
            is_read_later = out not in users or any(earlier < each != position for each in users[out])
            parts = {each.name: getattr(product, each.name) for each in fields(product)}
            result[kept] = FusedProduct(**parts, epilogue=grid, levels=levels, keeps_result=is_read_later)
            del result[gone]
            return kept
        return position

    for position, kernel in enumerate(kernels):
        sweep = pointwise_sweep(kernel)
        place = fused_at(position, kernel, sweep) if sweep and isinstance(kernel, Grid) else position
        before.add(result[place], place)
    return list(result.values())


def _levels_over(product: Product, sweep: Sweep) -> list[Level] | None:
    """None unless the sweep reads each element of the result at just one point, and runs along its rows."""
    addresses = {each.address for each in sweep.elements() if each.buffer is product.out.buffer}
    is_cheap = sum(each.cost for each in sweep.statements) <= _COSTLIEST_EPILOGUE
    if len(addresses) != 1 or product.pieces != 1 or product.out.offset != 0 or not is_cheap:
        return None
    (address,), ordered = addresses, list[Level]()
    span: Size = 1
    walked: Size = 0
    by_step = {sizes.coefficient(address, level.variable): level for level in sweep.levels}
    while (level := by_step.pop(span, None)) is not None:
        ordered.insert(0, level)
        walked, span = walked + level.variable.size * span, span * level.extent
    absorbed = {each: 0 for level in sweep.levels for each in level.absorbed}
    is_whole = span == sizes.product((*product.batch, product.m, product.n)) and len(ordered) == len(sweep.levels)
    is_plain = sizes.substitute(address, absorbed) == walked
    return ordered if is_whole and is_plain and ordered[-1] is sweep.levels[-1] else None
