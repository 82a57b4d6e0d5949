"""Does what a page tells its reader to do, block by block, and compares what it shows."""

import doctest
import importlib
import math
import os
import re
import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import pytest
from docs.loom_calls import assert_ops_work
from docs.pages import ROOT
from export.tools import tool

_DECIMAL = r"(?<![\w.])\d+\.\d*(?:e[-+]\d+)?(?![\w.])"
_NEVER_RUN = re.compile(r"\b(pip|npm) install\b|-m benchmarks|-m http\.server")


def shows(shown, printed):
    """`...` stands for any text. Spacing may differ, and so may the last digits of a decimal."""
    pattern, numbers = "", []
    for part in re.split(rf"(\.\.\.|{_DECIMAL}|\s+)", shown.strip()):
        if part == "...":
            pattern += ".*?"
        elif re.fullmatch(_DECIMAL, part):
            pattern += f"({_DECIMAL})"
            numbers.append(float(part))
        else:
            pattern += r"\s*" if part.isspace() else re.escape(part)
    found = re.fullmatch(pattern, printed.strip(), re.DOTALL)
    return found is not None and all(
        math.isclose(float(got), wanted, rel_tol=1e-5)
        for got, wanted in zip(found.groups(), numbers)
    )


class _Checker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return shows(want, got)


class Reader:
    """One for each page. Its Python blocks share their names, and all blocks share `folder`."""

    def __init__(self, folder):
        self.folder, self.names = folder, {"__name__": "__main__"}
        self.unused_files = set()

    def follow(self, blocks):
        for block in blocks:
            if "not run" not in block.markers:
                self._prepare(block)
                self._action(block)(block)
        assert not self.unused_files, f"no later block uses {self.unused_files}"

    def _prepare(self, block):
        for package in block.markers.get("needs", "").split():
            is_ci = os.environ.get("CI") == "true"
            importlib.import_module(package) if is_ci else pytest.importorskip(package)
        for program in block.markers.get("tools", "").split():
            tool(program, *(f"{program}-{version}" for version in range(14, 31)))  # as on Debian
        uses = block.text + block.markers.get("output of", "")
        self.unused_files = {name for name in self.unused_files if name not in uses}

    def _action(self, block):
        if "file" in block.markers:
            return self._save
        if "output of" in block.markers:
            return self._listing
        actions = {
            "python": self._python,
            "pycon": self._doctest,
            "loom": lambda block: assert_ops_work(block.text),
            "sh": lambda block: self._shell(block, block.text),
            "console": self._console,
            "diff": self._edit,
        }
        assert block.language in actions, f"{block.place} needs a marker, to say how it is tested"
        return actions[block.language]

    def _save(self, block):
        (self.folder / block.markers["file"]).write_text(block.text, encoding="utf-8")
        self.unused_files.add(block.markers["file"])

    def _python(self, block):
        exec(compile("\n" * block.line + block.text, block.page, "exec"), self.names)

    def _doctest(self, block):
        parser, report = doctest.DocTestParser(), []
        test = parser.get_doctest(block.text, self.names, "example", str(block.page), block.line)
        runner = doctest.DocTestRunner(_Checker(), verbose=False)
        results = runner.run(test, out=report.append, clear_globs=False)
        assert results.attempted, f"{block.place} has no prompt"
        assert not results.failed, "".join(report)
        self.names = test.globs

    def _console(self, block):
        before, *exchanges = re.split(r"^\$ ", block.text, flags=re.MULTILINE)
        assert not before, f"{block.place} does not start with a prompt"
        for exchange in exchanges:
            command, _, shown = exchange.partition("\n")
            self._compare(block, command, shown)

    def _listing(self, block):
        self._compare(block, block.markers["output of"], f"...\n{block.text}...")

    def _compare(self, block, command, shown):
        printed = self._shell(block, command, fails=bool(re.search("^error: ", shown, re.M)))
        is_right = "varies" in block.markers or shows(shown, printed)
        assert is_right, f"{block.place}: `{command}` prints\n{printed}"

    def _shell(self, block, script, fails=False):
        assert not _NEVER_RUN.search(script), f"{block.place} needs `<!-- not run: why -->`"
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        folder, environment = self.folder, os.environ | {"PATH": path}
        if "from" in block.markers:
            folder = self._clone / block.markers["from"]
            environment["PYTHONPATH"] = str(self._clone)
        done = subprocess.run(
            [tool("bash"), "-euo", "pipefail", "-c", script],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        assert done.returncode == int(fails), f"{block.place}: {script}\n{done.stdout}"
        return done.stdout

    def _edit(self, block):
        """After `--- path`, lines that are kept, added or removed. Additions alone go last."""
        before, *edits = re.split(r"^--- ", block.text, flags=re.MULTILINE)
        assert not before, f"{block.place} does not start with a path"
        for edit in edits:
            name, *lines = edit.splitlines(keepends=True)
            path = self._clone / name.strip()
            text = path.read_text(encoding="utf-8") if path.exists() else ""
            old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
            assert not old or text.count(old) == 1, f"{block.place} does not apply to {name}"
            path.write_text(text.replace(old, new) if old else text + new, encoding="utf-8")

    @cached_property
    def _clone(self):
        """The links do what pyproject.toml's map of packages does for an installed clone."""
        clone = self.folder / "clone"
        for name in ("dsl", "compiler", "runtime", "gradloom", "examples", "tests"):
            shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("build"))
        for name in ("dsl", "compiler", "runtime"):
            (clone / "gradloom" / name).symlink_to(clone / name)
        return clone
