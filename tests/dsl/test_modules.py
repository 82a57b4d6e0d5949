"""Imports, the op library, and files that cannot be loaded."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from gradloom.dsl import modules
from gradloom.dsl.diagnostics import Error, SourceError
from gradloom.dsl.modules import library_lookup, library_names, load_file, load_text
from gradloom.dsl.parser import parse
from gradloom.dsl.syntax import Grad


def op(name):
    return f"op {name}(x: T[N]) -> y:\n    y = x\n"


def rule(name):
    return f"grad {name}:\n    x.grad = y.grad\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    return write


@pytest.fixture
def small_library(write, tmp_path, monkeypatch):
    write("library/a.loom", op("double") + rule("double") + op("_hidden"))
    write("library/b.loom", "def helper():\n    return 1\n\nop broken(x) -> y:\n    y = $\n")
    monkeypatch.setattr(modules, "_LIBRARY_FOLDER", tmp_path / "library")


def test_a_rule_is_attached_to_its_op_wherever_it_stands():
    module = load_text(rule("f") + op("f") + op("g"))
    assert module.names() == ["f", "g"]
    assert module.own("f").rule.name == "f"
    assert module.own("g").rule is None
    assert module.own("f").module is module


def test_imports_are_relative_to_the_importing_file_and_loaded_once(write):
    write("sub/base.loom", op("f"))
    write("sub/middle.loom", "from base import f\n" + op("g"))
    module = load_text("from sub.middle import g, f\nfrom sub.base import f\n" + op("h"))
    assert module.names() == ["g", "f", "h"]
    assert module.own("g").module.lookup("f") is module.own("f")


def test_files_are_read_afresh(write):
    assert load_file(write("a.loom", op("f"))).names() == ["f"]
    assert load_file(write("a.loom", op("g"))).names() == ["g"]
    assert load_file(write("a.loom", "# nothing yet")).names() == []


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        (op("f") + op("f"), "<string>:3:1", "already defined, on line 1"),
        ("from base import scale\n" + op("scale"), "<string>:2:1", "already defined, on line 1"),
        (op("scale") + rule("scael"), "<string>:3:1", "Did you mean `scale`?"),
        ("from base import scale\n" + rule("scale"), "<string>:2:1", "same file as its op"),
        (op("f") + rule("f") + rule("f"), "<string>:5:1", "already has a gradient rule, on line 3"),
        ("from base import scael", "<string>:1:18", "Did you mean `scale`?"),
        ("from base import other", "<string>:1:18", "It defines `scale`."),
        ("from bsae import scale", "<string>:1:1", "Did you mean `base.loom`?"),
        ("from base.loom import scale", "<string>:1:1", "Leave out `.loom`"),
        ("from ping import f", "pong.loom:1:1", "ping.loom -> pong.loom -> ping.loom"),
    ],
)
def test_mistakes(write, text, place, words):
    write("base.loom", op("scale"))
    write("ping.loom", "from pong import f")
    write("pong.loom", "from ping import f")
    with pytest.raises(SourceError, match=re.escape(words)) as caught:
        load_text(text)
    assert str(caught.value.span) == place


def test_a_long_chain_of_imports_is_refused(write):
    for n in range(110):
        write(f"m{n}.loom", f"from m{n + 1} import f")
    with pytest.raises(SourceError, match="nested more than 100 deep"):
        load_file("m0.loom")


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("missing.loom", "there is no file missing.loom"),
        (".", "is a directory"),
        ("weights.npy", "is not a text file"),
        ("weights.npy/a.loom", "cannot read"),
        ("x" * 5000, "cannot read"),
        (op("f"), "`loads`"),
        (None, "expected the path"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unreadable_files(write, path, words):
    write("weights.npy", "NUMPY\1\0")
    with pytest.raises(Error, match=words):
        load_file(path)


def test_a_path_may_hold_bytes(write):
    write("a.loom", op("f"))
    (entry,) = os.scandir(b".")
    assert load_file(entry).names() == ["f"]


def test_text_must_be_a_string():
    with pytest.raises(Error, match="got bytes"):
        load_text(b"")


@pytest.mark.usefixtures("small_library")
class TestLibrary:
    def test_users_see_only_public_ops(self):
        module = load_text(op("f"))
        assert library_names() == ["broken", "double"]
        assert list(module.visible_names()) == ["f", "broken", "double"]
        assert module.lookup("double") is library_lookup("double") is not None
        assert module.own("double") is module.lookup("helper") is module.lookup("_hidden") is None

    def test_a_file_shadows_the_library(self):
        module = load_text(op("double"))
        assert module.lookup("double").module is module

    def test_library_files_see_each_other(self):
        module = library_lookup("double").module
        assert module.source.in_library
        assert module.names() == ["double", "_hidden"]
        assert module.lookup("_hidden").module is module
        assert module.lookup("helper").module.source.name == "library/b.loom"
        assert module.own("helper") is None

    def test_only_what_is_asked_for_is_parsed(self):
        assert str(library_lookup("double").rule.span) == "library/a.loom:3:1"
        assert library_lookup("double").module.lookup("helper")
        with pytest.raises(SourceError, match=r"library/b\.loom:5:9"):
            library_lookup("broken")

    def test_racing_threads_get_one_definition(self):
        with ThreadPoolExecutor(8) as pool:
            assert len(set(pool.map(library_lookup, ["double"] * 8))) == 1

    def test_a_name_is_defined_once(self, write):
        write("library/c.loom", op("double"))
        with pytest.raises(SourceError, match="already in the library"):
            library_names()


def test_the_index_of_the_real_library_agrees_with_a_full_parse():
    library = modules._library()
    for source in {entry.region.source for entry in library.index.definitions.values()}:
        for node in parse(source).definitions:
            definition = library.lookup(node.name)
            indexed = definition.rule if isinstance(node, Grad) else definition.syntax
            assert indexed.span == node.span
