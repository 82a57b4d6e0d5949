"""Random statements on whole tensors: calls of the library, and of ops with `@` and with a rule."""

from dataclasses import replace
from math import prod

from reference.expressions import Tensor, most_elements, volume
from reference.extents import least, most

OWN_OPS = {
    "difference": """\
op difference(x: T[*B, N @ axis], axis) -> y: T[*B, N @ axis]:
    y[*b, n] = x[*b, n] - (x[*b, n - 1] ?? 0)
""",
    "swap": """\
op swap(x: T[*B, M @ a, N @ b], a, b) -> y: T[*B, N @ a, M @ b]:
    y[*i, n, m] = x[*i, m, n]
""",
    # The library's `max` gives every tie the whole gradient, which no direction can confirm.
    "peak": """\
op peak(x: T[*B, *R @ axis], axis) -> y:
    y[*b] = max(x[*b, *r] for *r)
""",
    # The bodies of `log_sum_exp` and `log_softmax` count ties as constants, unlike their rules.
    "log_total": """\
op log_total(x: T[...], axis, keep_dims) -> y:
    y = log(sum(exp(x / 8), axis, keep_dims))
""",
    "twice": """\
op twice(x: T[...]) -> y:
    y = x + x

grad twice:
    x.grad = 2 * y.grad
""",
}

_LARGEST_FACTOR = 1 << 10
_LARGEST_CURVED = 50  # beyond it, a curved function could magnify the error of its argument
_MOST_RECURRENCE_WORK = 1_000_000  # the interpreter evaluates all of it once for each step


class Calls:
    """Each form gives the call as a `Tensor`, or None if it does not suit the argument."""

    def __init__(self, make):
        self.make, self.choices, self.pick = make, make.choices, make.pick

    def on(self, x):
        forms = [self._broadcast, self._conditional, self._reverse, self._pad, self._slice]
        forms += [self._concat, self._stack, self._split, self._tile, self._gather, self._own]
        forms += [self._cumulative, self._own, self._broadcast]
        forms += [self._reduction, self._activation, self._pool] * 2
        forms += [self._normalisation, self._matmul, self._convolution] * 3
        while True:
            with self.choices.part("call"):
                result = self.pick(*forms)(x)
            if result and volume(result.shape) <= max(2 * self.make.budget, volume(x.shape)):
                return result

    def _axis(self, x):
        """And how the call spells it."""
        axis = self.choices.between(0, len(x.shape) - 1)
        return axis, self.pick(axis, axis - len(x.shape))

    def _partner(self, x, kind):
        """A tensor that broadcasts to the shape of `x`."""
        alike = [t for t in self.make.tensors if t.shape == x.shape and t.element.kind == kind]
        if self.make.chance(0.5) and alike:
            return self.pick(*alike)
        shape = [self.pick(n, n, 1) for n in x.shape[self.choices.between(0, len(x.shape)) :]]
        return self.make.new_input(shape, kind)

    def _broadcast(self, x):
        if x.element.kind == "bool":
            return _like(x, f"{x} {self.pick('and', 'or', '!=')} {self._partner(x, 'bool')}")
        other = self._partner(x, x.element.kind)
        a, b = x.element, other.element
        is_whole = a.is_whole and b.is_whole
        if self.make.chance(0.5) and a.bound * b.bound <= _LARGEST_FACTOR:
            return _like(x, f"{x} * {other}", bound=a.bound * b.bound, is_whole=is_whole)
        text = f"{other} {self.pick('+', '-')} {x}"
        return _like(x, text, bound=a.bound + b.bound, is_whole=is_whole)

    def _conditional(self, x):
        test, other = self._partner(x, "bool"), self._partner(x, x.element.kind)
        a, b = x.element, other.element
        text = self.pick(f"{x} if {test} else {other}", f"where({test}, {other}, {x})")
        if a.kind == "float" and a.is_exact and self.make.chance(0.3):
            return _like(x, f"log({x}) if {x} > 0 else 0", is_whole=False)
        return _like(x, text, bound=max(a.bound, b.bound), is_whole=a.is_whole and b.is_whole)

    def _activation(self, x):
        if x.element.kind == "float" and x.element.is_exact:
            name = self.pick("relu", "relu6", "leaky_relu", "softplus", "silu", "elu")
            return _like(x, f"{name}({x})", bound=x.element.bound + 1, is_whole=name == "relu")

    def _reverse(self, x):
        return _like(x, f"reverse({x}, {self._axes(x)})")

    def _axes(self, x):
        return self.choices.sample(range(len(x.shape)), self.pick(1, 1, 2, 3))

    def _pad(self, x):
        margins = [[self.pick(0, 0, 1, 2), self.pick(0, 0, 1, 3)] for _ in x.shape]
        shape = [n + sum(pair) for n, pair in zip(x.shape, margins)]
        text = f"pad({x}, {margins}, {self.pick(0, 1)})"
        sides = zip(map(self.make.assumed, x.shape), margins)
        if self.make.chance(0.4) and all(max(pair) < n for n, pair in sides):
            text = f'mirror_pad({x}, {margins}, "{self.pick("reflect", "symmetric")}")'
        return _like(x, text, shape, bound=max(x.element.bound, 1))

    def _slice(self, x):
        begin = [min(self.pick(0, 1, 2), max(self.make.assumed(n), 0) // 2) for n in x.shape]
        size = [self.pick(n - b, (n - b + 1) // 2) for n, b in zip(x.shape, begin)]
        return _like(x, f"slice({x}, {begin}, {size})", size)

    def _concat(self, x):
        if x.shape:
            axis, spelled = self._axis(x)
            extent = self.make.size_by_chance(0.4) or self.pick(1, 0, 3, x.shape[axis])
            other = self.make.new_input(_with(x.shape, axis, extent), x.element.kind)
            pieces = self.pick([x, other], [other, x], [x, other, x])
            shape = _with(x.shape, axis, sum(piece.shape[axis] for piece in pieces))
            text = f"concat([{', '.join(map(format, pieces))}], {spelled})"
            return _like(x, text, shape, bound=max(x.element.bound, other.element.bound))

    def _stack(self, x):
        if len(x.shape) < 5:
            axis = self.choices.between(0, len(x.shape))
            text = f"stack([{x}, reverse({x})], {axis})"
            return _like(x, text, [*x.shape[:axis], 2, *x.shape[axis:]])

    def _split(self, x):
        if x.shape:
            axis, spelled = self._axis(x)
            first = x.shape[axis] // self.pick(2, 3)
            sizes, piece = [first, x.shape[axis] - first], self.pick(0, 1)
            text = f"split({x}, {sizes}, {spelled})[{piece}]"
            return _like(x, text, _with(x.shape, axis, sizes[piece]))

    def _tile(self, x):
        counts = [self.pick(1, 1, 2, 3) for _ in x.shape]
        return _like(x, f"tile({x}, {counts})", [n * k for n, k in zip(x.shape, counts)])

    def _gather(self, x):
        if x.shape and 0 not in x.shape:
            (axis, spelled), count = self._axis(x), self.pick(*self.make.sizes)
            places = self.make.new_input([count], "int", 0, x.shape[axis] - 1)
            return _like(x, f"gather({x}, {places}, {spelled})", _with(x.shape, axis, count))

    def _own(self, x):
        if len(x.shape) > 1 and self.make.chance(0.4):
            a, b = self.choices.sample(range(len(x.shape)), 2)
            return _like(
                x, f"swap({x}, {a}, {b})", _with(_with(x.shape, a, x.shape[b]), b, x.shape[a])
            )
        if x.shape and x.element.kind != "bool":
            text = self.pick(f"difference({x}, {self._axis(x)[1]})", f"twice({x})")
            return _like(x, text, bound=2 * x.element.bound)

    def _reduction(self, x):
        axes, keeps = self._axes(x), self.make.chance(0.5)
        shape = [1 if k in axes else n for k, n in enumerate(x.shape) if keeps or k not in axes]
        count, element = most_elements(x.shape[axis] for axis in axes), x.element
        is_filled = all(least(x.shape[axis]) > 0 for axis in axes)
        changes = {"sum": {"bound": element.bound * count}}
        if element.kind == "bool":
            changes = {"any": {}, "all": {}}
        elif is_filled and element.is_exact and not keeps and self.make.chance(0.5):
            return _like(x, f"peak({x}, {sorted(axes)})", shape)
        elif is_filled and element.kind == "float":
            changes["mean"] = {"is_whole": False}
            if element.bound <= _LARGEST_CURVED:
                changes["log_total"] = {"bound": element.bound + 15, "is_whole": False}
        name = self.pick(*changes)
        return _like(x, f"{name}({x}, axis={axes}, keep_dims={keeps})", shape, **changes[name])

    def _cumulative(self, x):
        if x.shape and x.element.kind != "bool":
            axis, spelled = self._axis(x)
            if most(x.shape[axis]) * max(volume(x.shape), 3000) <= _MOST_RECURRENCE_WORK:
                text = f"cumsum({x}, {spelled}, {self.make.chance(0.5)}, {self.make.chance(0.5)})"
                return _like(x, text, bound=x.element.bound * most(x.shape[axis]))

    def _normalisation(self, x):
        element = x.element
        if (
            x.shape
            and all(x.shape)
            and element.kind == "float"
            and element.bound <= _LARGEST_CURVED
        ):
            axis, gain = self._axis(x)[1], self.make.new_input(x.shape[-1:], "float")
            text, bound = self.pick(
                (f"softmax({x}, {axis})", 1),
                (f"{x} - log_total({x}, {axis}, True)", 2 * element.bound + 10),
                (f"layer_norm({x}, {gain}, {gain}, 1)", 6 * element.bound + 3),
                (f"rms_norm({x}, {gain}, 1)", 3 * element.bound),
            )
            return _like(x, text, bound=bound, is_whole=False)

    def _matmul(self, x):
        if len(x.shape) > 1 and _is_factor(x):
            flips = [self.make.chance(0.3), self.make.chance(0.3)]
            *batch, rows, depth = x.shape
            rows, depth = (depth, rows) if flips[0] else (rows, depth)
            (columns,) = self.make.new_indices(1, {"x": volume(x.shape) // 8}).values()
            matrix = [columns, depth] if flips[1] else [depth, columns]
            w = self.make.new_input([*self.pick([], batch), *matrix], x.element.kind)
            text = f"matmul({x}, {w}, {flips[0]}, {flips[1]})" if any(flips) else f"{x} @ {w}"
            return _like(x, text, [*batch, rows, columns], bound=3 * most(depth) * x.element.bound)

    def _window(self, x, gap=1):
        """Over the two axes before the last: taps, strides, padding, and the positions it takes."""
        taps, strides = [self.pick(1, 2, 3, 3) for _ in "hw"], [self.pick(1, 1, 2) for _ in "hw"]
        strides = strides if gap == 1 else [1, 1]
        room = [n - gap * (k - 1) for n, k in zip(x.shape[-3:-1], taps)]
        padding = self.pick("same", "valid") if min(map(self.make.assumed, room)) > 0 else "same"
        reach = room if padding == "valid" else x.shape[-3:-1]
        return taps, strides, f'"{padding}"', [(n + k - 1) // k for n, k in zip(reach, strides)]

    def _pool(self, x):
        if _is_image(x):
            taps, strides, padding, positions = self._window(x)
            is_max = x.element.is_exact and self.make.chance(0.5)
            text = f"{'max' if is_max else 'avg'}_pool({x}, {taps}, {strides}, {padding})"
            return _like(x, text, [*x.shape[:-3], *positions, x.shape[-1]], is_whole=is_max)

    def _convolution(self, x):
        if _is_image(x) and _is_factor(x):
            gap, channels = self.pick(1, 1, 2), x.shape[-1]
            taps, strides, padding, positions = self._window(x, gap)
            (count,) = self.make.new_indices(1, {"x": volume(x.shape)}).values()
            name, width = "conv2d", count
            if self.make.chance(0.5):
                count = self.pick(1, 1, 2)
                name, width = "depthwise_conv2d", channels * count
            w = self.make.new_input([*taps, channels, count], "float")
            text = f"{name}({x}, {w}, {strides}, {padding}, dilations={gap})"
            bound = 3 * prod(taps) * most(channels) * x.element.bound
            return _like(x, text, [*x.shape[:-3], *positions, width], bound=bound)


def _like(x, text, shape=None, **changes):
    shape = x.shape if shape is None else tuple(shape)
    return Tensor(shape, replace(x.element, text=text, **changes))


def _with(shape, axis, extent):
    return [*shape[:axis], extent, *shape[axis + 1 :]]


def _is_factor(x):
    return x.element.kind != "bool" and x.element.bound <= _LARGEST_FACTOR


def _is_image(x):
    return len(x.shape) in (3, 4) and all(x.shape) and x.element.kind == "float"
