"""Writes the files of TensorFlow.js models, and reads the cases of `record_tfjs.mjs`."""

import json
from base64 import b64decode
from pathlib import Path

import numpy as np
from reference.interpreter import interpret

CASES = json.loads(Path(__file__).with_name("tfjs_cases.json").read_bytes())


def array(tensor):
    return np.frombuffer(b64decode(tensor["data"]), tensor["dtype"]).reshape(tensor["shape"])


def write_files(folder, model, shards):
    for name, data in shards.items():
        (folder / name).write_bytes(data)
    (folder / "model.json").write_text(json.dumps(model))
    return folder / "model.json"


def write_case(folder, case):
    return write_files(folder, case["model"], {"weights.bin": b64decode(case["weights"])})


def write_model(folder, topology, weights, **more):
    entries = [{"name": n, "shape": w.shape, "dtype": w.dtype.name} for n, w in weights.items()]
    manifest = [{"paths": ["weights.bin"], "weights": entries}]
    model = {"modelTopology": topology, "weightsManifest": manifest, **more}
    data = b"".join(weight.tobytes() for weight in weights.values())
    return write_files(folder, model, {"weights.bin": data})


def node(name, op, *inputs, **attributes):
    return {"name": name, "op": op, "input": inputs, "attr": attributes}


def interpreted(model, *inputs):
    """Its outputs, without the cost of compiling it."""
    return interpret(model.lower(*inputs)._compilation.source, inputs)
