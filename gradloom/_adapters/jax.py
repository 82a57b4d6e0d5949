"""Programs as a primitive of JAX, which lowers to a call through XLA's FFI."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gradloom._adapters.function import AdaptedFunction
from gradloom._adapters.program import Derivative, FlatFunction
from gradloom._adapters.xla_handler import handler_of
from gradloom._api.jit import JitArguments
from gradloom._values.spec import Spec
from gradloom._values.trees import unflatten
from gradloom.compiler.ir.expr import Tensor
from gradloom.dsl.diagnostics import Error

# A derivative stands for its pushforward. Reverse mode only transposes that, and never builds it.
Work = FlatFunction | Derivative

_call: Any = Primitive("gradloom")
_call.multiple_results = True


class JaxFunction(AdaptedFunction):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = JitArguments(self._jitted, args, kwargs)
        program, structure = self._program(call, tuple(map(_type_of, call.leaves)))
        return unflatten(structure, _jitted(program)(*call.leaves))

    def _describe(self, name: str, leaf: Any) -> tuple[Spec, bool]:
        if (type := _type_of(leaf)) is None:
            self._refuse_as_data(name, leaf, "an array")
        return self._spec(name, type.shape, str(type.dtype)), type.weak_type and not type.shape


def _type_of(leaf: Any) -> Any:
    try:
        return jax.typeof(leaf)
    except TypeError:
        return None


@functools.lru_cache(maxsize=1024)
def _jitted(work: Work) -> Any:
    """Only `jax.jit` has a fast way to call machine code."""

    def gradloom(*arrays: Any) -> Any:
        return _call.bind(*arrays, work=work)

    return jax.jit(gradloom)


def _program_of(work: Work) -> FlatFunction:
    return work.pushforward if isinstance(work, Derivative) else work


def _outputs(work: Work) -> Sequence[Tensor]:
    if isinstance(work, FlatFunction):
        return work.graph.outputs
    return [work.program.graph.outputs[place] for place in work.program.float_outputs]


def _evaluate(*arrays: Any, work: Work) -> Any:
    with jax.disable_jit(False):
        return _jitted(work)(*arrays)


def _result_types(*arrays: Any, work: Work) -> list[Any]:
    for output in _outputs(work):
        if jax.dtypes.canonicalize_dtype(output.dtype.numpy) != output.dtype.numpy:
            raise Error(
                f"{work} returns {output.dtype.numpy}, which JAX has turned off\n"
                'Cast the result to 32 bits, or call `jax.config.update("jax_enable_x64", True)`.'
            )
    return [jax.core.ShapedArray(output.shape, output.dtype.numpy) for output in _outputs(work)]


def _lower(*arrays: Any, work: Work) -> Any:
    handler = handler_of(_program_of(work))
    _register(handler.name, handler.address)
    return jax.ffi.ffi_call(handler.name, _result_types(work=work))(*arrays)


@functools.cache
def _register(name: str, address: int) -> None:
    capsule = jax.ffi.pycapsule(address)  # type: ignore[no-untyped-call, unused-ignore]
    jax.ffi.register_ffi_target(name, capsule, platform="cpu")


def _refuse_device(*arrays: Any, work: Work) -> Any:
    raise Error(
        f"{work} runs on the CPU alone\n"
        'Move its arguments there, with `jax.device_put(x, jax.devices("cpu")[0])`.'
    )


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, work: Work) -> Any:
    """A loop inside XLA, with one call for each item."""
    batched = {k: jax.numpy.moveaxis(arrays[k], a, 0) for k, a in enumerate(axes) if a is not None}

    def one(items: dict[int, Any]) -> Any:
        return _call.bind(*[items.get(k, array) for k, array in enumerate(arrays)], work=work)

    results = jax.lax.map(one, batched)
    return results, [0] * len(results)


def _push_forward(primals: Sequence[Any], tangents: Sequence[Any], *, work: Work) -> Any:
    program, outputs = _program_of(work), _call.bind(*primals, work=work)
    given = {k: t for k, t in enumerate(tangents) if _is_given(t)}
    results = {}
    if given and program.float_outputs:
        derivative, values = program.derivative(tuple(given)), [*primals, *outputs]
        kept = [values[place] for place in derivative.kept]
        pushed = _call.bind(*kept, *given.values(), work=derivative)
        results = dict(zip(program.float_outputs, pushed))
    zeros = [ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs]
    return outputs, [results.get(place, zero) for place, zero in enumerate(zeros)]


def _transpose(cotangents: Sequence[Any], *arrays: Any, work: Work) -> list[Any]:
    if not isinstance(work, Derivative):
        raise Error(f"{work} cannot be transposed. Use `jax.vjp`.")
    kept, tangents = arrays[: len(work.kept)], arrays[len(work.kept) :]
    given = {k: c for k, c in zip(work.program.float_outputs, cotangents) if _is_given(c)}
    if not given:
        return [None] * len(arrays)
    gradients = _call.bind(*kept, *given.values(), work=work.backward(tuple(given)))
    linear = [g if type(t) is ad.UndefinedPrimal else None for g, t in zip(gradients, tangents)]
    return [None] * len(kept) + linear


def _is_given(tangent: Any) -> bool:
    return type(tangent) is not ad.Zero and np.issubdtype(jax.typeof(tangent).dtype, np.floating)


_call.def_impl(_evaluate)
_call.def_abstract_eval(_result_types)
mlir.register_lowering(_call, mlir.lower_fun(_lower), platform="cpu")
mlir.register_lowering(_call, _refuse_device)
batching.primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _push_forward
ad.primitive_transposes[_call] = _transpose
