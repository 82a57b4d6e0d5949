"""Compares the code generated for the benchmark rows and the examples with another commit's.

    python tools/diff_kernels.py main                 # the rows whose kernels differ
    python tools/diff_kernels.py HEAD core --show     # some sets or rows, with their graphs' diff

Both sides compile the workloads of the working tree, and nothing is run. Names and comments in the
LLVM IR do not count. A commit's kernels are recorded once, under `build/kernels`.
"""

from __future__ import annotations

import argparse
import difflib
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]
Record = dict[str, Any]  # of one workload: its printed graph, and a digest for each function
Workload = tuple[str, Callable[[], object]]


def workloads(patterns: Sequence[str]) -> Iterator[Workload]:
    """Calling one makes a call of an op or a jitted function."""
    import numpy as np

    from benchmarks.harness.systems import Gradloom
    from benchmarks.sets import select

    def run_row(row: Any, name: str) -> None:
        spelling, inputs = row.gradloom()[name], row.inputs(np.random.default_rng(0))
        arranged = [layout.arrange(x) for layout, x in zip(spelling.layouts, inputs)]
        Gradloom().bind(spelling, arranged or inputs)()

    if list(patterns) != ["examples"]:
        for group, rows in select([p for p in patterns if p != "examples"]).items():
            for row in rows:
                for name in row.gradloom():
                    yield f"{group}: {row.name} ({name})", partial(run_row, row, name)
    if not patterns or "examples" in patterns:
        yield from examples()


def examples() -> Iterator[Workload]:
    """Those that are not benchmark rows already."""
    import numpy as np

    import gradloom as gl
    from examples import digits
    from examples.networks import resnet

    parameters = digits.initial_parameters(np.random.default_rng(0))
    batch = gl.Spec((digits.BATCH, 8, 8, 1)), gl.Spec((digits.BATCH,), "int64")
    yield "examples: digits", partial(digits.step, parameters, parameters, *batch, 0.1)
    checkpoint = {name: np.ones(shape, "f") for name, shape in resnet.checkpoint_shapes().items()}
    weights = resnet.from_checkpoint(checkpoint)
    yield "examples: saliency", partial(resnet.saliency, weights, gl.Spec((224, 224, 3)))


class _Lowered(BaseException):
    """Carries the result of `lower` out of a workload."""


def lowered(workload: Callable[[], object]) -> Any:
    """Turns the workload's first call into `lower`, which every commit has."""
    import gradloom as gl

    def lower(function: Any, /, *args: Any, **kwargs: Any) -> NoReturn:
        patches.close()
        raise _Lowered(function.lower(*args, **kwargs))

    with ExitStack() as patches:
        for function in (gl.ops.abs, gl.jit(abs)):
            patches.enter_context(mock.patch.multiple(type(function), __call__=lower, lower=lower))
        try:
            workload()
        except _Lowered as caught:
            return caught.args[0]
    raise AssertionError("the workload compiles nothing")


def digests(llvm: str) -> list[str]:
    """One for each function, with its values and labels numbered in the order of appearance."""
    code = re.sub(r"(?m)^ *;.*\n", "", llvm)
    code = re.sub(r"(?m)^([^\s%]+):$", r"%\1:", re.sub(r"(@kernel\.\d+)[^(,\s]*", r"\1", code))
    found = []
    for function in re.findall(r"(?ms)^define .*?^}", code):
        pieces = re.split(r'(%"[^"]*"|%[-\w.$]+)', re.sub(r"^(.*?@kernel)\.\d+", r"\1", function))
        numbers = {name: str(k) for k, name in enumerate(dict.fromkeys(pieces[1::2]))}
        pieces[1::2] = map(numbers.__getitem__, pieces[1::2])
        found.append(hashlib.sha256("%".join(pieces).encode()).hexdigest())
    return found


def record(path: Path, patterns: Sequence[str], target: str) -> None:
    """Adds the workloads that the file lacks, as the `gradloom` on the path compiles them."""
    records: dict[str, Record] = json.loads(path.read_text()) if path.exists() else {}
    for name, workload in workloads(patterns):
        if name not in records:
            try:
                form = lowered(workload)
                code = digests(form.text("llvm", target=target))
                records[name] = {"graph": form.text("graph"), "functions": code}
            except Exception as error:  # an older commit may lack what a row calls
                records[name] = {"graph": f"{error!r}\n", "functions": []}
    path.write_text(json.dumps(records))


def start_recording(tree: Path, package: Path, path: Path) -> subprocess.Popen[bytes]:
    """Links the four folders of a tree into one package, which hides the installed one."""
    (package / "gradloom").mkdir(parents=True)
    for part in [*(tree / "gradloom").iterdir(), tree / "dsl", tree / "compiler", tree / "runtime"]:
        (package / "gradloom" / part.name).symlink_to(part)
    search = os.pathsep.join(map(str, [package, ROOT]))
    environment = os.environ | {"PYTHONPATH": search, "GRADLOOM_CACHE_DIR": ""}
    command = [sys.executable, __file__, *sys.argv[1:], "--record", str(path)]
    return subprocess.Popen(command, env=environment)


def record_both(commit: str, target: str) -> tuple[dict[str, Record], dict[str, Record]]:
    def git(*words: str) -> bytes:
        return subprocess.run(["git", *words], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout

    commit = git("rev-parse", "--verify", f"{commit}^{{commit}}").decode().strip()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        # Both sides compile the working tree's workloads.
        files = sorted(p for part in ("benchmarks", "examples") for p in (ROOT / part).rglob("*"))
        sources = (file.read_bytes() for file in files if file.suffix in (".py", ".loom"))
        rows = hashlib.sha256(b"".join(sources)).hexdigest()[:12]
        paths = ROOT / "build" / "kernels" / f"{commit}-{target}-{rows}.json", work / "new.json"
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xC", work], input=git("archive", commit), check=True)
        sides = map(start_recording, [work, ROOT], [work / "old", work / "new"], paths)
        if any([side.wait() for side in list(sides)]):  # noqa: C419, as both must end
            sys.exit("recording failed")
        old, new = (json.loads(path.read_text()) for path in paths)
    return old, new


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("commit", help="what to compare the working tree with")
    add("patterns", nargs="*", help="benchmark sets, parts of rows' names, or `examples`")
    add("--target", default="host", help="as for `gradloom build`")
    add("--show", action="store_true", help="print the diff of each changed row's graph")
    add("--record", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    if options.record:
        return record(options.record, options.patterns, options.target)

    old, new = record_both(options.commit, options.target)
    changed = [name for name in new if new[name]["functions"] != old[name]["functions"]]
    failed = [name for name in new if not new[name]["functions"]]
    for name in dict.fromkeys(changed + failed):
        before, after = old[name]["functions"], new[name]["functions"]
        fresh = len(set(after) - set(before))
        print(f"{name}: {len(before)} functions before, {len(after)} now, {fresh} of them new")
        if options.show or name in failed:
            graphs = (side[name]["graph"].splitlines(keepends=True) for side in (old, new))
            sys.stdout.writelines(
                difflib.unified_diff(*graphs, options.commit, "working tree", n=1)
            )
    print(f"{len(changed)} of {len(new)} workloads differ, and {len(failed)} do not compile")
    sys.exit(bool(changed or failed))


if __name__ == "__main__":
    main()
