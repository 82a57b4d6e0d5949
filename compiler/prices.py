"""The prices and thresholds of the cost model, with their units. Cycles are those of one core.

The rates were fitted on Zen 3 and Zen 5. What differs most between machines, the lanes, the
registers and the caches, comes from the `Target`. Bounds on a search, and thresholds that one
pass alone reads, stand beside their code.
"""

from __future__ import annotations

from gradloom.compiler.target import Target

# Instructions
PORTS = 2  # loads, and also arithmetic instructions, that start in a cycle
LATENCY = 4  # cycles until an accumulator can be added to again
FORMULA_CHAIN = 0.8  # cycles for each instruction of a formula that overlaps no neighbour
LOAD = 0.15  # cycles that even a hidden load takes
SHUFFLE = 0.15  # cycles that a shuffle takes from the arithmetic
LOOP_STEP = 0.5  # cycles
LOOP_EXIT = 3  # cycles
STAGE_ENTRY = 25  # cycles, in each tile

# Moving a vector, in contiguous loads
LANE_BY_LANE = 2.0  # for each lane
LOOKED_UP = 1.3  # times that, where data gives the places
HALVING = 1.5  # for each step of a reduction across the lanes
WINDOW_EDGE = 2  # more in a window, where it is guarded and seldom aligned
REORDERED = 4  # at most, if the layout will follow the lanes: its readers may then pay
MASKED = 2  # times as many under a mask

# Register tiles
LONE_VECTOR = 0.7  # of a whole tile's cycles, since too few accumulators hide no latency
MOST_LOOKUPS = 8  # addresses, each of which takes several of the few scalar registers
CODE_BUDGET = 2500  # instructions; a tile of so many has to be twice as fast to be chosen
EDGE_VARIANTS = 6  # times the code, if its loops are peeled
HEAVY_STAGE = 30_000_000  # iterations, from which a stage repays a longer compile
BRIEF_REDUCTION = 4  # steps, which the CPU overlaps with the next tile's
MASKED_STEPS = 16  # of a loop, from which undoing it afterwards is cheaper than masking each
LONG_REDUCTION = 128  # steps, whose operands leave the first-level cache

# Caches and memory
L2_RATE = 48  # bytes in a cycle
MEMORY_RATE = 12  # bytes in a cycle, from anywhere further off
LAST_LEVEL = 12 << 20  # bytes of a tensor that the shared cache can be trusted to keep
REFETCH = 3  # times as long, for each further pass over a larger one
COPY_RATE = 3  # bytes in a cycle, into another layout
FROM_L2 = 0.4  # cycles that the first-level cache cannot hide, for each vector
UNHIDDEN = 0.6  # the share of computing, or of waiting for memory, that the other does not hide
OVERFLOW = 0.15  # slower for each doubling that the cache would need
LARGE_TILE = 0.03  # more waiting for each doubling of a tile beyond the first-level cache
UNSTORED = 1.1  # times the cycles, which halos may take to spare the memory of a large tensor
SCATTERED = 1.3  # times the traffic, for a tile in several runs of addresses
RUN_START = 192  # bytes that could be read while a new run of addresses starts
LINE = 64  # bytes
PAGE = 4096  # bytes
NEAR_ROWS = 256  # bytes apart; a register tile reads only a part of a longer row
FAR_ROWS = 1024  # bytes apart, from which rows conflict in a few cache sets
CONFLICT_STRIDE = 512  # bytes apart; nearer than that, but all in one set of every eight
SMALL_TENSOR = 64 << 10  # bytes; too few rows to conflict
SPREAD_ROWS = 0.08  # slower for each doubling from near rows to a page
CONFLICT_MISS = 5  # cycles for a line that such rows have pushed out of the first-level cache
FAR_LINE = 20  # cycles for a line that no prefetcher has seen coming
RAMP = 1024  # bytes of a row that pass before the prefetcher has caught up
IN_FLIGHT = 2048  # bytes that are fetched ahead, to cover the latency of memory
STREAMS = 8  # rows that the prefetcher follows side by side

# Copies of operands, in reads of each element from which one pays
PACKING_REUSE = 24
PACKING_SHARING = 4  # of those, the ones that the overlap of windows does not account for
TURNING_REUSE = 64  # to turn the columns of a broadcast operand into rows
HOT_REUSE = 200  # just to have the rows aligned and close together

# Storing a tensor, or computing it again
STORE = 6  # instructions that storing an element and loading it back are worth
UNCACHED_STORE = 30  # the same if it outgrows its operands, or is large and under a stencil
LARGE_UNDER_STENCIL = 4 << 20  # bytes, from which no tile holds all of its own neighbours
WORTH_RECOMPUTING = 256 << 10  # bytes of a tensor that late readers compute again
MOST_RECOMPUTED = 40  # instructions; about as long as a vector takes to memory and back

# Tensors that are made a strip at a time
OVERSIZED = 16 << 20  # bytes
EXPANSION = 16  # times the elements of each operand
MOST_REPEATED = 256  # steps for each element, which a late reader may have to take again
STRIP_ROOM = 4 << 20  # bytes that a thread may hold of them
WIDEST_ROW = 1 << 20  # bytes of the thinnest strip

# Threads
LAUNCH = 1500  # cycles
SMALLEST_TILE = 4000  # cycles
SMALLEST_TASK = 10_000  # cycles
MOST_TASKS = 64
DENSE_SCATTER = 8  # additions to each element, from which a task affords a result of its own
PARTIALS_ROOM = 16 << 20  # bytes of partial results, once every core has tasks
LONGEST_CHAIN = 32  # tiles that add into one result before precision counts against it
LONG_CHAIN = 0.05  # dearer for each doubling of that

# Recurrences
SMALLEST_STEP = 2 << 10  # bytes; below that, a loop's launches would cost more than its work
SHARED_STEP = 1 << 17  # iterations, from which threads gain by sharing one step
CARRIED_ROW = 1024  # bytes of a step, below which a scan keeps its state in registers
FEWEST_COLUMNS = 4  # with fewer, threads share each step instead
LARGEST_COLUMN = 3 << 20  # bytes of states that one task takes through all steps
LARGEST_HISTORY = 96 << 20  # bytes of states that wait for a gradient


def l1_room(target: Target) -> float:
    """The bytes that stay in the first-level cache, beside what passes through."""
    return 0.7 * target.l1_bytes


def l2_room(target: Target) -> float:
    """The same for the second level."""
    return 0.6 * target.l2_bytes


def block_depth(target: Target) -> int:
    """The steps of a reduction whose operands, two lines for each, fit the first-level cache."""
    return max(target.l1_bytes // (2 * LINE), 2)


def block_room(target: Target) -> float:
    """The bytes of a block that a reduction sweeps again and again, as its results stream past."""
    return 0.5 * target.l2_bytes


def prefetch_room(target: Target) -> int:
    """The bytes of an operand that may be fetched ahead, while the tile at hand is computed."""
    return target.l2_bytes // 4
