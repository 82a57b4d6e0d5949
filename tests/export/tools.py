"""Runs exported code the way its users do: from C, natively or under qemu, and from Node."""

import json
import os
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gradloom.runtime.host import host

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def require(is_present, what):
    if not is_present:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs {what}; see .ci/install-tools")


def tool(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    require(path, " or ".join(names))
    return path


def require_wasm_linker():
    tool("wasm-ld", *(f"wasm-ld-{version}" for version in range(14, 31)))


def require_x86_linux(feature="sse4.2"):
    if platform.system() != "Linux" or feature not in host().features:
        pytest.skip(f"needs Linux on an x86-64 CPU with {feature}")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, timeout=180, **options)
    assert done.returncode == 0, (done.returncode, done.stderr.decode(errors="replace"))
    return done.stdout


def build(folder, source, *inputs, compiler="cc", suffix=".c"):
    path = folder / f"main{suffix}"
    path.write_text(source)
    run(tool(compiler), *STRICT, f"-I{folder}", path, *inputs, "-pthread", "-o", folder / "main")
    return folder / "main"


def function_of(stem):
    return json.loads(stem.with_suffix(".json").read_text())["functions"][0]


def size_of(buffer):
    return int(np.prod(buffer["shape"])) * np.dtype(buffer["dtype"]).itemsize


_DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
{includes}

/* Aligned to 8 bytes and no more. Whatever the code reads before it writes is NaN. */
static void *tensor(size_t bytes) {{
    return (char *)memset(aligned_alloc(64, bytes / 64 * 64 + 128), 0xff, bytes + 8) + 8;
}}
static void *input(size_t bytes) {{
    void *data = tensor(bytes);
    if (fread(data, 1, bytes, stdin) != bytes) exit(100);
    return data;
}}
int main(void) {{
{calls}
    return 0;
}}
"""


def _c_call(stem):
    function, name = function_of(stem), stem.name
    makers = [f"input({size_of(x)})" for x in function["inputs"]]
    makers += [f"tensor({size_of(y)})" for y in function["outputs"]]
    outputs = enumerate(function["outputs"], start=len(function["inputs"]))
    return "\n".join(
        [
            "{",
            *(f"void *b{k} = {maker};" for k, maker in enumerate(makers)),
            f"void *workspace = aligned_alloc(64, {name.upper()}_WORKSPACE_BYTES);",
            f"int status = {name}({''.join(f'b{k}, ' for k in range(len(makers)))}workspace);",
            "if (status) return status;",
            *(f"fwrite(b{k}, 1, {size_of(y)}, stdout);" for k, y in outputs),
            "}",
        ]
    )


def c_command(stems, compiler="cc", flags=()):
    """One program that calls each artifact, from tensors on stdin to tensors on stdout."""
    source = _DRIVER.format(
        includes="\n".join(f'#include "{stem.name}.h"' for stem in stems),
        calls="\n".join(map(_c_call, stems)),
    )
    objects = [stem.with_suffix(".o") for stem in stems]
    return [build(stems[0].parent, source, *objects, *flags, compiler=compiler)]


def aarch64_command(stems):
    return [tool("qemu-aarch64"), *c_command(stems, "aarch64-linux-gnu-gcc", ["-static"])]


def node_command(stems):
    loaders = [stem.with_suffix(".mjs").as_uri() for stem in stems]
    return [tool("node"), Path(__file__).with_name("driver.mjs"), *loaders]


def outputs_of(command, stems, inputs):
    """Takes the inputs of all the artifacts in one list, and returns their outputs likewise."""
    data, outputs = run(*command, input=b"".join(x.tobytes() for x in inputs)), []
    for buffer in (y for stem in stems for y in function_of(stem)["outputs"]):
        head, data = data[: size_of(buffer)], data[size_of(buffer) :]
        outputs.append(np.frombuffer(head, buffer["dtype"]).reshape(buffer["shape"]))
    return outputs
