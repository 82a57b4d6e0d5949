"""Random chains of transforms, as long as a program can afford."""

from dataclasses import replace

from reference.extents import dims_of, most, varying
from reference.programs import random_dim
from reference.transforms import Checkpoint, Jacobian, Jvp, Vjp, Vmap

_LENGTHS = [1, 1, 2, 2, 2, 3, 3, 4]
_BATCH_SIZES = [1, 1, 2, 2, 3, 3, 5, 8, 17]
_AXES = [0, 0, 1, 2, -1, -2]
# For first, second and third derivatives, each of which takes several times as long to compile.
_LONGEST_TEXTS = [800, 350, 150]
_LONGEST_FLOW = 700  # for a second derivative
_LARGEST_BATCH = 50_000  # in elements of all its items, which the interpreter runs one by one
_LARGEST_FOR_JACOBIAN = 150


def random_chain(choices, program, varies=False):
    """The first is applied first."""
    chain, elements = [], max(program.elements, 1)
    derivatives = sum(len(program.text) <= longest for longest in _LONGEST_TEXTS)
    if program.flow:
        derivatives = min(derivatives, 1 + (len(program.flow) <= _LONGEST_FLOW))
    for _ in range(choices.count("transform", _LENGTHS)):
        with choices.part("transform"):
            transform = _random_transform(choices)
            if varies and isinstance(transform, Vmap) and choices.chance(0.6):
                transform = replace(transform, size=_batch_size(choices, program, transform, chain))
        if program.is_open_ended:
            transform = _in_forward_mode(transform)
        match transform:
            case Checkpoint():
                pass
            case Vmap(size) if size == 1 or elements * most(size) <= _LARGEST_BATCH:
                elements *= most(size)
            case Vjp() | Jvp() if derivatives:
                derivatives, elements = derivatives - 1, 2 * elements
            case Jacobian() if derivatives and elements <= _LARGEST_FOR_JACOBIAN:
                derivatives, elements = derivatives - 1, elements**2
            case _:
                continue
        chain.append(transform)
    return chain


def _in_forward_mode(transform):
    if isinstance(transform, Jacobian):
        return replace(transform, transform="jacfwd")
    return Jvp() if isinstance(transform, Vjp) else transform


def _batch_size(choices, program, transform, chain):
    """One of its own, or one that the items have too."""
    own = random_dim(choices, f"b{len(chain)}", transform.size)
    shared = dims_of(n for x in program.inputs for n in x.shape)
    return choices.pick(own, own, own, *(varying(**vars(dim)) for dim in shared))


def _random_transform(choices):
    def pattern(*options):
        return tuple(choices.pick(*options) for _ in range(choices.between(1, 3)))

    match choices.pick(None, *["vjp"] * 7, *["jvp", "vmap", "jacobian"] * 4, *["checkpoint"] * 3):
        case "vjp":
            return Vjp()
        case "jvp":
            return Jvp((True, *pattern(True, False)))
        case "vmap":
            return Vmap(choices.pick(*_BATCH_SIZES), pattern(*_AXES, *[None] * 4), pattern(*_AXES))
        case "checkpoint":
            return Checkpoint()
        case "jacobian":
            return Jacobian(choices.pick("jacfwd", "jacrev"), choices.between(0, 3))
    return None
