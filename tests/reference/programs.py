"""Random valid Loom programs. A seed always gives the same one."""

from dataclasses import dataclass, replace
from math import prod
from random import Random

from gradloom.compiler.ir.dtypes import DTYPE_NAMES
from reference.expressions import Expression, Expressions, Tensor, binders

_SMALL = [1, 2, 2, 3, 3, 4, 5, 6, 7, 8]
_MEDIUM = [9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64]
_LARGE = [65, 96, 100, 128, 129, 256, 300, 1000, 1024, 2500, 8200]
# The interpreter evaluates a whole recurrence once for each of its steps.
_LONGEST_RECURRENCE = 33
_RECURRENCE_BUDGET = 3000


@dataclass(frozen=True)
class Program:
    text: str  # defines the op `f`
    arguments: list


def random_program(seed):
    return _Writer(Random(seed)).program()


class _Writer:
    def __init__(self, random):
        # Few sizes, so that statements have axes in common and fuse.
        sizes = [random.choice(_SMALL), random.choice(_SMALL + _MEDIUM), random.choice(_MEDIUM)]
        sizes += [random.choice(_LARGE)] * random.choice([0, 1, 2])
        sizes += [0] * (random.random() < 0.06)
        floats = random.choice([["f32"], ["f64"], ["f64"], ["f32", "f64"]])
        self.random = random
        self.make = Expressions(random, sizes, floats, random.choice([2_000, 20_000, 150_000]))
        self.lines, self.results, self.declared = [], [], {}

    def program(self):
        make = self.make
        forms = [*[self._assignment] * 5, self._scatter, self._recurrence, self._view, self._view]
        for _ in range(make.pick(1, 1, 2, 2, 3, 4)):
            make.pick(*forms)()
        names = [tensor.element.text for tensor in self.results]
        names = [n for n in names if n == names[-1] or n in self.declared or make.chance(0.3)]
        outputs = ", ".join(name + self.declared.get(name, "") for name in names)
        inputs = ", ".join(
            f"{name}: {DTYPE_NAMES[array.dtype.name]}{list(array.shape)}"
            for name, array in make.inputs.items()
        )
        text = "\n    ".join([f"op f({inputs}) -> {outputs}:", *self.lines])
        return Program(text + "\n", list(make.inputs.values()))

    def _name(self, ahead=0):
        return f"t{len(self.results) + ahead}"

    def _define(self, shape, value):
        self.results.append(Tensor(tuple(shape), replace(value, text=self._name())))
        self.make.tensors.append(self.results[-1])

    def _kind(self):
        return self.make.pick(*["float"] * 8, "int", "int", "bool")

    def _axes(self):
        make = self.make
        if self.results and make.chance(0.6):
            shape = make.pick(*self.results).shape
            shape = shape[: len(shape) - make.pick(0, 0, 1)]
            return make.new_indices(len(shape), extents=shape)
        return make.new_indices(make.pick(0, 1, 1, 2, 2, 2, 3, 3, 4))

    def _assignment(self):
        make, axes, kind = self.make, self._axes(), self._kind()
        if len(axes) > 1 and make.chance(0.3):
            value = make.contraction(axes)
        elif kind != "bool" and make.chance(0.35):
            value = make.reduction(kind, axes, make.pick(0, 0, 1))
        else:
            value = make.value(kind, axes, make.pick(0, 1, 1, 2, 2, 3))
        self.lines.append(f"{self._name()}{f'[{binders(axes)}]' if axes else ''} = {value}")
        self._define(axes.values(), value)

    def _scatter(self):
        """Its indices take their ranges from the tensor that it scatters."""
        make, kind = self.make, self.make.pick("float", "float", "int")
        over = self._axes() or make.new_indices(1)
        source = make.new_input(list(over.values()), kind).element
        factor = make.value(kind, over, make.pick(0, 1))
        weight = f"w{len(self.results)}"
        self.lines.append(f"{weight}[{binders(over)}] = {factor}")
        shape, subscripts = [], []
        for name in self.random.sample(list(over), self.random.randint(1, len(over))):
            extent, text = over[name], name
            if extent and make.chance(0.6):
                subscript = make.subscript(over, extent)
                is_inside = subscript.low >= 0 and subscript.high < extent
                text = subscript.text if is_inside else f"({subscript.text}) % {extent}"
            shape.append(extent)
            subscripts.append(text)
        at = ", ".join(over)
        self.lines.append(
            f"{self._name()}[{', '.join(subscripts)}] += {source}[{at}] * {weight}[{at}]"
        )
        dtype = "i64" if kind == "int" else make.floats[-1]
        self.declared[self._name()] = f": {dtype}{shape}"
        self._define(
            shape, replace(factor, bound=factor.bound * source.bound * prod(over.values()))
        )

    def _view(self):
        make = self.make
        if self.results and make.chance(0.9):
            source = make.pick(*self.results)
        else:
            source = make.new_input(list(self._axes().values()), self._kind())
        order = self.random.sample(range(len(source.shape)), len(source.shape))
        text, shape = source.element.text, list(source.shape)
        if make.chance(0.5):
            text, shape = f"transpose({text}, {order})", [shape[axis] for axis in order]
        if make.chance(0.7):
            shape = self._factors(prod(shape))
            text = f"reshape({text}, {shape})"
        self.lines.append(f"{self._name()} = {text}")
        self._define(shape, source.element)

    def _factors(self, size):
        shape = []
        for _ in range(self.make.pick(0, 1, 1, 2, 3)):
            shape.append(self.make.pick(*(n for n in range(1, 65) if size % n == 0)))
            size //= shape[-1]
        shape.insert(self.random.randint(0, len(shape)), size)
        return shape

    def _recurrence(self):
        make = self.make
        budget, make.budget = make.budget, _RECURRENCE_BUDGET
        extents = [min(make.pick(*make.sizes), _LONGEST_RECURRENCE) for _ in range(3)]
        axes = make.new_indices(make.pick(1, 2, 2, 3), extents=extents)
        clocks = self.random.sample(list(axes), min(make.pick(1, 1, 2), len(axes)))
        directions = {name: make.pick("-", "-", "+") for name in clocks}
        states = [self._name(ahead) for ahead in range(make.pick(1, 1, 2, 3))]
        kind = make.pick("float", "float", "float", "int")
        is_smooth = kind == "float" and make.chance(0.5)

        drives = [make.exact(kind, axes, make.pick(0, 0, 1)) for _ in states]
        bound = (max(drive.bound for drive in drives) + 3) * len(states) * (sum(axes.values()) + 1)
        is_smooth |= kind == "float" and not Expression("", kind, bound).is_exact
        for position, (state, drive) in enumerate(zip(states, drives)):
            a, b = (self._earlier(states, position, axes, directions, is_smooth) for _ in range(2))
            if is_smooth:
                update = make.pick(
                    f"0.5 * {a}", f"0.25 * ({a} - {b})", f"0.5 * rsqrt(1 + {a} ** 2)"
                )
            else:
                gate = make.condition(axes, 0)
                update = make.pick(a, f"minimum({a}, {b})", f"({a} if {gate} else -{b})")
            self.lines.append(f"{state}[{binders(axes)}] = {drive} + {update}")
        for _ in states:
            self._define(axes.values(), Expression("", kind, bound, not is_smooth))
        make.budget = budget

    def _earlier(self, states, position, axes, directions, is_smooth):
        """A read of a state that is complete by the time that `states[position]` is computed."""
        make, source = self.make, self.random.randrange(len(states))
        subscripts = {name: name for name in axes}
        if source >= position or make.chance(0.5):
            for name in self.random.sample(list(directions), make.pick(1, len(directions))):
                subscripts[name] = f"{name} {directions[name]} {make.pick(1, 1, 1, 2, 3)}"
        free, over = [name for name in axes if name not in directions], {}
        if free and make.chance(0.5):
            name = make.pick(*free)
            over = make.new_indices(1, extents=[axes[name]]) if make.chance(0.6) else {}
            subscripts[name] = next(iter(over), None) or make.subscript(axes, axes[name]).text
        read = f"({states[source]}[{', '.join(subscripts.values())}] ?? {make.pick(0, 0, 1)})"
        if not over:
            return read
        if not is_smooth:
            return f"maximum(max({read} for {binders(over)}), -1)"
        weight = make.new_input([axes[name], *over.values()], "float", -1, 1).element
        product = f"{read} * {weight}[{name}, {', '.join(over)}]"
        return f"(sum({product} for {binders(over)}) / {max(axes[name], 1)})"
