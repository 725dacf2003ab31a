"""From a graph to kernels for a GPU: the same loop form, scheduled as grids of threads."""

from aotgrad.ir.graph import Graph
from aotgrad.ir.grids.bundles import bundle_twins
from aotgrad.ir.grids.epilogues import fuse_epilogues
from aotgrad.ir.grids.lower import GridLowering
from aotgrad.ir.grids.registers import keep_in_registers
from aotgrad.ir.grids.scatters import sort_long_scatters
from aotgrad.ir.grids.schedule import schedule
from aotgrad.ir.grids.tiles import tile_transposes
from aotgrad.ir.loops.form import Plan
from aotgrad.ir.loops.fuse import fuse
from aotgrad.ir.loops.workspace import plan_workspace, shorten_lives


def plan_grids(graph: Graph) -> Plan:
    lowering = GridLowering(graph, plan_grids)
    kernels = sort_long_scatters(schedule(fuse(lowering.run())))
    keep_in_registers(kernels)
    kernels = bundle_twins(tile_transposes(fuse_epilogues(shorten_lives(kernels))))
    # The threads of a row are not in step, so no result may lie over an operand.
    workspace_bytes = plan_workspace(kernels, overwrites=False)
    return Plan(graph.name, lowering.arguments, lowering.literals, kernels, workspace_bytes, lowering.faults)
