"""Describes all that is public. After a deliberate change, renew the snapshot:

python tests/api/surface.py > tests/api/surface.txt
"""

import ast
import inspect
import re
import tempfile
from pathlib import Path

import numpy as np

import gradloom as gl
from gradloom import compiler, dsl, runtime
from gradloom._adapters.function import AdaptedFunction
from gradloom._cli.commands import parsers
from gradloom._inspect.listings import STAGES
from gradloom._inspect.profile import KernelProfile, Profile
from gradloom.compiler.target import TARGET_NAMES

X = np.ones((2, 3), np.float32)


def public(value):
    return [name for name in dir(value) if not name.startswith("_")]


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def members(value, base=object):
    """Methods come with their signatures. What `base` has already is left out."""
    found = {name: getattr(value, name) for name in public(value) if not hasattr(base, name)}
    return [name + (signature(m) if inspect.ismethod(m) else "") for name, m in found.items()]


def names():
    for name in public(gl):
        value = getattr(gl, name)
        yield name if name in ("Error", "ops") else name + signature(value)
    yield f"stages: {' '.join(STAGES)}"
    yield f"targets: {' '.join(TARGET_NAMES)}"


class Adapted(AdaptedFunction):
    """What `to_torch` and `to_jax` return, less the framework."""

    __call__ = _describe = None


def objects(folder):
    class Model:
        method = gl.jit(lambda self, x: x, static_argnums=0)

    traced = []
    lowered = gl.jit(lambda x: traced.extend(members(x))).lower(X)
    lowered.export(folder / "nothing")
    kinds = {
        "error": members(gl.Error(), base=Exception),
        "spec": members(gl.Spec(())),
        "op": members(gl.ops.abs),
        "module without ops": members(gl.loads("")),
        "jitted function": members(gl.jit(abs)),
        "jitted method": members(Model().method),
        "gradient function": members(gl.grad(abs)),
        "pullback": members(gl.vjp(abs, X)[1]),
        "traced value": traced,
        "lowered function": members(lowered),
        "profile": members(Profile(), base=tuple),
        "kernel of a profile": list(inspect.signature(KernelProfile).parameters),
        "loaded artifact": members(gl.load_compiled(folder / "nothing")),
        "adapted function": members(Adapted(gl.to_jax, abs, ())),
    }
    for kind, attributes in kinds.items():
        yield f"{kind}:" if attributes else f"{kind}: nothing"
        yield from (f"    {attribute}" for attribute in attributes)


def parameter_text(parameter):
    kind = parameter.type and (": tensors" if parameter.type.is_list else ": tensor")
    default = parameter.default and f"={parameter.default.span.text}"
    return f"{parameter.name}{kind or ''}{default or ''}"


def ops():
    for name in dir(gl.ops):
        op = getattr(gl.ops, name)._definition.syntax
        parameters = ", ".join(map(parameter_text, op.parameters))
        yield f"{name}({parameters}) -> {', '.join(output.name for output in op.outputs)}"


def command_line():
    main, subparsers = parsers()
    for name, parser in {"gradloom": main, **subparsers}.items():
        yield f"{name}:"
        for action in parser._actions:
            facts = {"nargs": action.nargs, "default": action.default, "required": action.required}
            words = [f"{key}={v}" for key, v in facts.items() if v and v != "==SUPPRESS=="]
            words += ["takes no value"] if action.nargs == 0 else []
            yield "    " + " ".join([*(action.option_strings or [action.dest]), *words])


def environment():
    """Every string in capitals that is passed to `environ.get`, or to the linker's `_find`."""
    folders = [Path(package.__file__).parent for package in (gl, compiler, dsl, runtime)]
    texts = (path.read_text("utf-8") for folder in folders for path in folder.rglob("*.py"))
    found = {
        argument.value
        for text in texts
        if "environ" in text or "getenv" in text
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in ("os.environ.get", "os.getenv", "_find")
        for argument in node.args
        if isinstance(argument, ast.Constant) and str(argument.value).isupper()
    }
    return sorted(found)


def c_interface(folder):
    """Of a function at two shapes. The sizes of workspaces follow the schedule."""
    model = gl.jit(lambda p, ids, keep, rate: {"y": p["w"] * rate, "rest": (ids, keep)})
    first, second = (
        model.lower({"w": gl.Spec([n, 3])}, gl.Spec([n], "i32"), gl.Spec([n], "bool"), 0.5)
        for n in (1, 2)
    )
    written = first.export(folder / "model", second, target="x86-64-v3")
    yield f"files: {' '.join(path.name for path in written)}"
    text = re.sub(r"/\*.*?\*/", "", (folder / "model.h").read_text(), flags=re.DOTALL)
    text = re.sub(r"(?<=WORKSPACE_BYTES )\d+|(?<=_)[0-9a-f]{16}", "...", text)
    yield from filter(None, map(str.rstrip, text.splitlines()))


def describe():
    with tempfile.TemporaryDirectory() as folder:
        sections = {
            "gradloom": names(),
            "Attributes of what it returns": objects(Path(folder)),
            "gradloom.ops": ops(),
            "The command line": command_line(),
            "Environment variables": environment(),
            "An exported header": c_interface(Path(folder)),
        }
        return "\n\n".join("\n".join([f"== {title}", *lines]) for title, lines in sections.items())


if __name__ == "__main__":
    print(describe())
