"""Which folder may import which, and that each one is packaged."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
FOLDERS = {package: ROOT / folder for package, folder in SETUPTOOLS["package-dir"].items()}
MAY_IMPORT = {
    "gradloom.dsl": [],
    "gradloom.compiler": ["gradloom.dsl"],
    "gradloom.runtime": ["gradloom.dsl.diagnostics"],
    "gradloom": ["gradloom"],
}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize("package", FOLDERS)
def test_imports_go_one_way(package):
    # The folders' own names import from the root of a clone, but not once installed.
    ours = [folder.name for folder in FOLDERS.values()]
    forbidden = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in FOLDERS[package].rglob("*.py")
        for name in imported_names(path)
        if is_within(name, ours) and not is_within(name, [package, *MAY_IMPORT[package]])
    ]
    assert forbidden == []


def test_every_package_is_listed():
    found = {
        ".".join([package, *path.parent.relative_to(folder).parts])
        for package, folder in FOLDERS.items()
        for path in folder.rglob("*.py")
    }
    assert sorted(SETUPTOOLS["packages"]) == sorted(found)


@pytest.mark.parametrize("package", FOLDERS)
def test_every_data_file_is_listed(package):
    folder, patterns = FOLDERS[package], SETUPTOOLS["package-data"].get(package, [])
    data = {
        path
        for path in folder.rglob("[!.]*.*")
        if path.suffix != ".py" and "__pycache__" not in path.parts
    }
    assert data == {path for pattern in patterns for path in folder.glob(pattern)}
