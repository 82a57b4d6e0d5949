"""The ways in which Keras 2, Keras 3 and TensorFlow.js write down layers and their connections."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradloom._models.tfjs.fields import field
from gradloom._values.quoting import quoted
from gradloom.dsl.diagnostics import Error

_KEYWORD_VALUES = ("activation", "recurrent_activation", "data_format")


@dataclass(frozen=True)
class Layer:
    kind: str  # its class
    name: str
    options: dict[str, Any]  # in snake_case


class Source(NamedTuple):
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int


def read_layer(entry: Any) -> Layer:
    entry = snake_keys(entry)
    config = entry.get("config")
    config = {"layers": config} if isinstance(config, list) else field(entry, "config", dict)
    options = {key: _option(key, value) for key, value in snake_keys(config).items()}
    kind = field(entry, "class_name", str)
    return Layer(kind, field(entry, "name", str, field(options, "name", str, kind)), options)


def snake_keys(holder: Any) -> dict[str, Any]:
    if not isinstance(holder, dict):
        raise Error(f"expected an object, got {quoted(holder)}")
    return {_snake_case(key): value for key, value in holder.items()}


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _option(key: str, value: Any) -> Any:
    if key in _KEYWORD_VALUES and isinstance(value, str):
        return _snake_case(value)
    match value:
        case {"type": "ndarray", "value": plain} | {"class_name": "__tuple__", "items": plain}:
            return plain
        case {"class_name": "__tuple__" | "__numpy__", "config": {"value": plain}}:
            return plain
    return value


def sources(nested: Any) -> list[Source]:
    """Those in a nest of lists and dicts, in order."""
    match nested:
        case [str(layer), int(call), int(output), *_]:
            return [Source(layer, call, output)]
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return sources(history)
        case {"class_name": "__tuple__", "config": {"value": items}}:
            return sources(items)
        case dict():
            return sources([nested[key] for key in sorted(nested)])
        case list():
            return [source for item in nested for source in sources(item)]
    raise Error(f"expected the output of a layer, got {quoted(nested)}")


def read_call(inbound: Any) -> tuple[list[Source], dict[str, Any]]:
    """The tensors of a call, with any first state last, and its other arguments."""
    match inbound:
        case {"args": list(arguments), "kwargs": dict(keywords)}:
            pass
        case [[str(), int(), int(), dict(keywords)], *_] | [str(), int(), int(), dict(keywords)]:
            arguments = inbound
        case _:
            arguments, keywords = inbound, {}
    keywords = snake_keys(keywords)
    return sources([arguments, keywords.pop("initial_state", None) or []]), keywords
