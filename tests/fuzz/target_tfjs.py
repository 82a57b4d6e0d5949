"""TensorFlow.js models with a damaged model.json or shard, which are loaded and then traced."""

import json
from base64 import b64decode

from fuzz.driver import Target
from fuzz.mutators import mutate_bytes, mutate_items
from models.tfjs_files import CASES, array

import gradloom as gl

ODD_VALUES = [None, True, False, [], {}, "", "x", "x:1", "^x", "../x", "\0", "\ud800", "same", "-1"]
ODD_VALUES += [0, 1, 2, -1, 0.5, 1e308, float("nan"), 2**31, 2**63, 10**30, "1000000000000"]
ODD_VALUES += [[0, 0], [2**31, 2**31], [10**6] * 4, {"dtype": "uint8", "min": 0, "scale": 1e300}]
ODD_WORDS = [
    n.to_bytes(4, "little", signed=True) for n in (0, 1, -1, 99, 10**6, 2**31 - 1, -(2**31))
]


def places(value):
    """Each container within, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutate_json(rng, model):
    everywhere = list(places(model))
    holder, key = rng.choice(everywhere)
    namesakes = [other[k] for other, k in everywhere if k == key]
    if rng.random() < 0.15:
        del holder[key]
    elif isinstance(holder[key], list) and rng.random() < 0.5:
        holder[key] = mutate_items(rng, holder[key], ODD_VALUES)[:100]
    else:
        holder[key] = json.loads(json.dumps(rng.choice(rng.choice([ODD_VALUES, namesakes]))))


def draw(rng):
    name = rng.choice(list(CASES))
    model, shard = json.loads(json.dumps(CASES[name]["model"])), b64decode(CASES[name]["weights"])
    damage = rng.choice(["json"] * 6 + ["text", "words", "words", "bytes"])
    for _ in range(rng.choice([1, 1, 2, 4])):
        if damage == "json":
            mutate_json(rng, model)
        elif damage == "words":  # a graph keeps its sizes and axes among the weights
            at = 4 * rng.randrange(len(shard) // 4)
            shard = shard[:at] + rng.choice(ODD_WORDS) + shard[at + 4 :]
    text = json.dumps(model).encode()
    text = mutate_bytes(rng, text) if damage == "text" else text
    return name, text, mutate_bytes(rng, shard) if damage == "bytes" else shard


def feed(files, folder):
    name, text, shard = files
    (folder / "model.json").write_bytes(text)
    (folder / "weights.bin").write_bytes(shard)
    gl.load_model(folder / "model.json").lower(*map(array, CASES[name]["inputs"]))


TARGETS = [Target("tfjs", draw, feed, quick=40)]
