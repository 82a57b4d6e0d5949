"""Which syntax and transforms a case uses, and which mechanisms of the compiler it reaches."""

import re
from itertools import combinations, product

from gradloom.compiler.ir.dtypes import DType
from gradloom.compiler.ir.graph import Control, Scan
from gradloom.compiler.ir.index import Dim, Index
from gradloom.compiler.ir.shapes import is_fixed
from gradloom.compiler.ir.sizes import DivisionBySize
from gradloom.compiler.ir.terms import postorder
from gradloom.compiler.ir.words import DOTS
from gradloom.compiler.loops.ir import (
    AcrossLanes,
    Branch,
    Column,
    Copy,
    Lane,
    Line,
    Prefetch,
    Read,
    Register,
    Repeat,
    Store,
    terms_of,
    walk,
    walk_steps,
)
from reference.calls import OWN_OPS
from reference.transforms import Vmap

_NESTING = ("vjp", "jvp", "vmap", "checkpoint")
_SPELLINGS = {
    "fallback": r"\?\?",
    "guarded read": r"\] if 0 <=",
    "filtered reduction": r"for [\w ,]* in \d+ if",
    "filtered scatter": r"\+=.* if",
    "subscript from data": r"\[[^\]]*x\d+\[",
    "subscript with // or %": r"\[[^\]]*(//|%)",
    "subscript with a mask": r"\[[^\]]*\) & \d",
    "shift": "<<|>>",
    "argmax or argmin": r"argm",
    "product": r"prod\(",
    "any or all": r"\b(any|all)\(",
    "cast": r"cast\(",
    "own op": "|".join(OWN_OPS),
    "matmul": r"matmul|\d @ x",
    "pool": r"_pool",
    "convolution": r"conv2d",
    "concat or pad": r"concat|pad",
    "reshape or transpose": r"reshape|transpose",
    "softmax or norm": r"softmax|_norm",
}


def features(case, compilation, refusals):
    """Every feature's name, after that of its family, with whether the case has it."""
    families = {"syntax": _of_case(case), "transform": _of_transforms(case.transforms)}
    if compilation:
        families["schedule"] = _of_schedule(compilation.schedule, case.tuning)
        families["loops"] = _of_loops(compilation)
    if compilation and case.program.flow:
        families["control"] = _of_controls(case.program.flow, compilation.program)
    if compilation and case.kind.narrow:
        families["narrow"] = _of_narrow_types(compilation)
    if compilation and case.dims:
        families["varying"] = _of_sizes(compilation)
    families["refused"] = dict.fromkeys(refusals, True)
    return {f"{family}: {k}": has for family, own in families.items() for k, has in own.items()}


def _of_narrow_types(compilation):
    graph, schedule = compilation.graph, compilation.schedule
    stages = [stage for group in schedule.groups for stage in group.stages]
    ops = {getattr(term, "op", None) for term in postorder(stage.body for stage in stages)}
    inner = (stage.tensor for stage in graph.stages if stage.tensor not in graph.outputs)
    controls = (node for node in graph.nodes if isinstance(node, Control))
    return {
        **{str(t): any(x.dtype is t for x in graph.inputs) for t in DType if t.is_narrow},
        "result": any(tensor.dtype.is_narrow for tensor in graph.outputs),
        "intermediate": any(tensor.dtype.is_narrow for tensor in inner),
        "update": any(stage.is_patch and stage.tensor.dtype.is_narrow for stage in stages),
        "result of a control": any(t.dtype.is_narrow for node in controls for t in node.writes),
        "dot product": not ops.isdisjoint(DOTS.values()),
    }


def _of_controls(flow, program):
    steps = list(walk_steps(program.steps))
    loops = [step for step in steps if isinstance(step, Repeat)]
    inner = [step for loop in loops for step in walk_steps(loop.body)]
    return {
        **{name: name in flow for name in ("scan", "fori_loop", "while_loop", "cond")},
        "no count": any(loop.length is None for loop in loops),
        "backwards": any(loop.backwards for loop in loops),
        "swap": any(loop.swaps for loop in loops),
        "copy in a loop": any(isinstance(step, Copy) for step in inner),
        "loop in a loop": any(isinstance(step, Repeat) for step in inner),
        "branch in a loop": any(isinstance(step, Branch) for step in inner),
        "check": bool(program.checks),
        "print": any(isinstance(step, Line) for step in steps),
    }


def _of_sizes(compilation):
    program, schedule = compilation.program, compilation.schedule
    graph = schedule.graph
    stages = [stage for stage in graph.stages if any(var.varies for var in stage.variables)]
    nests = [nest for group in schedule.groups for nest in group.nests.values()]
    loops = [loop for nest in nests for loop in nest.loops if isinstance(loop.extent, Index)]
    shares = [share for group in schedule.groups for share in group.shares]
    sizes = [size for stage in stages for size in stage.tensor.shape if isinstance(size, Index)]
    terms = list(postorder(term for s in graph.stages for term in (s.body, *s.subscripts)))
    written = [tensor for group in schedule.groups for tensor in group.writes]
    return {
        "anything computed": any(stage.dims for stage in graph.stages),
        "a loop": bool(stages),
        "several sizes": len(graph.dims) > 1,
        "from 0": any(dim.low == 0 for dim in graph.dims),
        "derived size": not all(isinstance(size, Dim) for size in sizes),
        "division by a size": any(isinstance(term, DivisionBySize) for term in terms),
        "requirement": bool(graph.requirements),
        "scatter": any(stage.is_scatter for stage in stages),
        "scan": any(isinstance(n, Scan) and isinstance(n.length, Index) for n in graph.nodes),
        "lanes": any(loop.lanes > 1 and not loop.is_reduction for loop in loops),
        "lanes along a reduction": any(loop.lanes > 1 and loop.is_reduction for loop in loops),
        "unrolled loop": any(loop.unroll > 1 for loop in loops),
        "phases": any(loop.phases > 1 for loop in loops),
        "run of tiles": any(isinstance(share.run, Index) for share in shares),
        "tasks": any(kernel.task.varies for kernel in program.kernels),
        "partial results": any(stage in schedule.partials for stage in stages),
        "packed operand": any(
            t.name.endswith(".packed") and not is_fixed(t.shape) for t in written
        ),
    }


def _of_case(case):
    inputs = case.program.inputs
    return {
        **{name: bool(re.search(form, case.program.text)) for name, form in _SPELLINGS.items()},
        **{f"rank {k}": any(len(x.shape) == k for x in inputs) for k in range(6)},
        **{f"axis of {n}": any(n in x.shape for x in inputs) for n in (0, 1)},
        **{t: any(x.dtype == t for x in inputs) for t in ("bool", "i32", "i64", "f32", "f64")},
    }


def _of_transforms(transforms):
    names = [getattr(step, "transform", type(step).__name__.lower()) for step in transforms]
    nested, maps = set(combinations(names, 2)), [s for s in transforms if isinstance(s, Vmap)]
    return {
        **{name: name in names for name in (*_NESTING, "jacfwd", "jacrev")},
        **{f"{b} of {a}": (a, b) in nested for a, b in product(_NESTING, repeat=2)},
        "batch of 1": any(step.size == 1 for step in maps),
        "shared argument": any(None in step.in_axes for step in maps),
        "inner batch axis": any(any(step.in_axes) for step in maps),
    }


def _of_schedule(schedule, tuning):
    groups, graph = schedule.groups, schedule.graph
    loops = [loop for group in groups for nest in group.nests.values() for loop in nest.loops]
    scans = [node for node in graph.nodes if isinstance(node, Scan)]
    written = [tensor for group in groups for tensor in group.writes]
    parallel = [group for group in groups if group.tiling.tasks > 1]
    return {
        **{f"vectors of {n} bytes": schedule.target.vector_bytes == n for n in (16, 32, 64)},
        "run-time check": bool(graph.checks),
        "scatter": any(stage.is_scatter for stage in graph.stages),
        "scan": bool(scans),
        "scan backwards": any(scan.backwards for scan in scans),
        "scan of several states": any(len(scan.writes) > 1 for scan in scans),
        "scan along two axes": any(isinstance(s, Scan) for scan in scans for s in scan.steps),
        "fused stages": any(len(group.nodes) > 1 for group in groups),
        "tiles": any(n > 1 for g in groups for n in (*g.tiling.runs, *g.tiling.chunks)),
        "tasks": bool(parallel),
        "tasks with scratch": any(group.private for group in parallel),
        "tasks with a scatter": any(stage.is_scatter for g in parallel for stage in g.stages),
        "tasks with a scan": any(isinstance(node, Scan) for g in parallel for node in g.nodes),
        "tasks with real caches": bool(parallel) and schedule.target.l1_bytes >= 32 << 10,
        "blocks": any(nest.blocks for group in groups for nest in group.nests.values()),
        "halos": any(group.halos and group.tiles_text for group in groups),
        "strips": bool(schedule.layouts.in_strips),
        "other plans": bool(tuning and parallel),
        "partial results": bool(schedule.partials),
        "packed operand": any(tensor.name.endswith(".packed") for tensor in written),
        "reordered layout": any(_is_reordered(schedule.layouts.order(t)) for t in written),
        "lanes along a reduction": any(loop.lanes > 1 and loop.is_reduction for loop in loops),
        "lanes along merged axes": any(loop.lanes > 1 and loop.members[1:] for loop in loops),
        "unrolled axis": any(loop.unroll > 1 and not loop.is_reduction for loop in loops),
        "unrolled reduction": any(loop.unroll > 1 and loop.is_reduction for loop in loops),
    }


def _is_reordered(order):
    return list(order) != sorted(order)


def _of_loops(compilation):
    program = compilation.program
    statements = [s for kernel in program.kernels for s in walk(kernel.body)]
    terms = list(postorder(term for statement in statements for term in terms_of(statement)))
    stores = [statement for statement in statements if isinstance(statement, Store)]
    return {
        "masked tail": any(isinstance(t, Lane) and t.extent != t.width for t in terms),
        "masked read": any(isinstance(t, Read) and t.mask.variables for t in terms),
        "transposed block": any(isinstance(t, Column) for t in terms),
        "sum across lanes": any(isinstance(t, AcrossLanes) for t in terms),
        "accumulating store": any(store.reducer for store in stores),
        "streaming store": any(store.bypasses_cache for store in stores),
        "prefetch": any(isinstance(statement, Prefetch) for statement in statements),
        "deferred mask": any(isinstance(t, Register) and ".before." in t.name for t in terms),
        "shared kernel": len(program.kernels) < len(program.launches),
        "reused arena": len(set(program.arena.values())) < len(program.arena),
        "result over operand": any(_overwrites(program, launch) for launch in program.launches),
    }


def _overwrites(program, launch):
    offsets = [program.arena[t] for t in launch.arguments if t in program.arena and t.size]
    return len(set(offsets)) < len(offsets)
