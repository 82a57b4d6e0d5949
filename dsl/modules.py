"""Modules: which definition a name means in a file, through its imports and the op library."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gradloom.dsl.checks import check_definitions
from gradloom.dsl.diagnostics import Error, Source, SourceError, Span, suggest
from gradloom.dsl.library_index import LibraryIndex
from gradloom.dsl.limits import DEEPEST_NESTING, within_resources
from gradloom.dsl.source_files import UnreadableFile, check_source_size, read_import, read_source
from gradloom.dsl.syntax import Def, File, Grad, Import, Op


@dataclass(frozen=True, eq=False)
class Definition:
    """An op with its gradient rule, or a def. The names in its body are looked up in `module`."""

    syntax: Op | Def
    rule: Grad | None
    module: Module


class Module:
    """The names that one file can use."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._definitions: dict[str, Definition] = {}

    def __repr__(self) -> str:
        return f"<Module {self.source.name}>"

    def names(self) -> list[str]:
        """Its own definitions and imports, in order."""
        return list(self._definitions)

    def definitions(self) -> list[Definition]:
        """Those that are written in this file, in order."""
        return [found for found in map(self.own, self.names()) if found and found.module is self]

    def own(self, name: str) -> Definition | None:
        return self._definitions.get(name)

    def lookup(self, name: str) -> Definition | None:
        """Its own definitions and imports shadow the library."""
        return self.own(name) or library_lookup(name)

    def visible_names(self) -> Iterable[str]:
        return dict.fromkeys(self.names() + library_names()).keys()


def load_file(path: str | os.PathLike[str]) -> Module:
    """Reads a file, and those that it imports, afresh."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected the path of a `.loom` file, got {type(path).__name__}")
    path = os.fsdecode(path)
    if "\n" in path:
        raise Error("expected the path of a `.loom` file, got lines of text\nPass text to `loads`.")
    with within_resources(f"load {path}"):
        return _Loader().load_file(read_source(Path(path)))


def load_text(text: str, name: str = "<string>") -> Module:
    """Its imports are found from the working directory."""
    if not isinstance(text, str):
        raise Error(f"expected Loom source as a str, got {type(text).__name__}")
    check_source_size(name, len(text))
    with within_resources(f"load {name}"):
        return _Loader().load(Source(name, text), folder=Path())


def library_lookup(name: str) -> Definition | None:
    """A public op of the library."""
    library = _library()
    return library.lookup(name) if library.is_public(name) else None


def library_names() -> list[str]:
    """The names of the library's public ops, sorted."""
    library = _library()
    return sorted(filter(library.is_public, library.index.definitions))


def _parse(region: Span) -> File:
    # Imported late: a model whose code is in the disk cache parses nothing.
    from gradloom.dsl.parser import parse_region

    return parse_region(region)


class _Loader:
    """Loads one file and its imports, each once."""

    def __init__(self) -> None:
        self._loaded: dict[str, Module] = {}  # both by real path
        self._loading: dict[str, Source] = {}

    def load_file(self, source: Source) -> Module:
        key = os.path.realpath(source.name)
        self._loading[key] = source
        self._loaded[key] = self.load(source, Path(source.name).parent)
        del self._loading[key]
        return self._loaded[key]

    def load(self, source: Source, folder: Path) -> Module:
        module = Module(source)
        file = _parse(Span(source, 0, len(source.text)))
        rules = _rules_by_op(file)
        places: dict[str, Span] = {}

        def bind(name: str, place: Span, definition: Definition) -> None:
            if module._definitions.setdefault(name, definition) is not definition:
                message = f"`{name}` is already defined, on line {places[name].line}"
                raise SourceError(place, message, "Rename or remove one of them.")
            places.setdefault(name, place)

        for node in file.definitions:
            if isinstance(node, Import):
                imported = self._import(node, folder)
                for name in node.names:
                    bind(name.name, name.span, _exported(imported, name.name, name.span))
            elif isinstance(node, Op | Def):
                bind(node.name, node.span, Definition(node, rules.get(node.name), module))
        written = [(definition.syntax, definition.rule) for definition in module.definitions()]
        check_definitions(written, module.visible_names())
        return module

    def _import(self, node: Import, folder: Path) -> Module:
        path = folder.joinpath(*node.path).with_suffix(".loom")
        key = os.path.realpath(path)
        if key in self._loaded:
            return self._loaded[key]
        if key in self._loading:
            chain = [source.name for source in self._loading.values()]
            cycle = chain[list(self._loading).index(key) :]
            message = f"these files import each other: {' -> '.join([*cycle, cycle[0]])}"
            raise SourceError(node.span, message, "Move what they share into a file of its own.")
        if len(self._loading) >= DEEPEST_NESTING:
            message = f"imports are nested more than {DEEPEST_NESTING} deep"
            raise SourceError(node.span, message, "Import each name from the file that defines it.")
        try:
            source = read_import(path)
        except UnreadableFile as error:
            hint = error.hint
            if node.path[-1] == "loom":
                hint = "Leave out `.loom`: a dot separates folders."
            raise SourceError(node.span, error.message, hint) from None
        return self.load_file(source)


def _exported(module: Module, name: str, place: Span) -> Definition:
    if definition := module.own(name):
        return definition
    if _library().is_public(name):
        hint = f"The library's `{name}` needs no import."
    else:
        known = ", ".join(f"`{known}`" for known in module.names())
        hint = suggest(name, module.names()) or f"It defines {known or 'nothing'}."
    raise SourceError(place, f"{module.source.name} does not define `{name}`", hint)


def _rules_by_op(file: File) -> dict[str, Grad]:
    ops = {node.name for node in file.definitions if isinstance(node, Op)}
    rules: dict[str, Grad] = {}
    for rule in file.definitions:
        if not isinstance(rule, Grad):
            continue
        if rule.name not in ops:
            hint = suggest(rule.name, ops) or "A gradient rule lives in the same file as its op."
            raise SourceError(rule.span, f"there is no op `{rule.name}` in this file", hint)
        if first := rules.get(rule.name):
            message = f"`{rule.name}` already has a gradient rule, on line {first.span.line}"
            raise SourceError(rule.span, message, "Remove one of them.")
        rules[rule.name] = rule
    return rules


# The library takes no lock, which a fork could leave held. Threads that race may each do the same
# work, and the atomic `setdefault` then hands all of them the first result.


class _Library:
    """Parses each definition when it is first asked for. The static checks are left to tests."""

    def __init__(self, folder: Path) -> None:
        self.index = LibraryIndex(folder)
        self._modules: dict[Source, Module] = {}
        self._parsed: dict[str, Definition] = {}

    def is_public(self, name: str) -> bool:
        entry = self.index.definitions.get(name)
        return entry is not None and entry.keyword == "op" and not name.startswith("_")

    def lookup(self, name: str) -> Definition | None:
        if name not in self._parsed and name in self.index.definitions:
            self._parsed.setdefault(name, self._parse_definition(name))
        return self._parsed.get(name)

    def _parse_definition(self, name: str) -> Definition:
        region = self.index.definitions[name].region
        node, rule = _parse(region).definitions[0], None
        if name in self.index.rules:
            rule = _parse(self.index.rules[name].region).definitions[0]
        assert isinstance(node, Op | Def) and isinstance(rule, Grad | None)
        module = self._modules.setdefault(region.source, _LibraryModule(region.source, self))
        return Definition(node, rule, module)


class _LibraryModule(Module):
    """A file of the library. It sees all of the library, private definitions included."""

    def __init__(self, source: Source, library: _Library) -> None:
        super().__init__(source)
        self._library = library

    def names(self) -> list[str]:
        entries = self._library.index.definitions.items()
        return [name for name, entry in entries if entry.region.source is self.source]

    def own(self, name: str) -> Definition | None:
        return self.lookup(name) if name in self.names() else None

    def lookup(self, name: str) -> Definition | None:
        return self._library.lookup(name)

    def visible_names(self) -> Iterable[str]:
        return self._library.index.definitions.keys()


_LIBRARY_FOLDER = Path(__file__).with_name("library")
_libraries: dict[Path, _Library] = {}


def _library() -> _Library:
    folder = _LIBRARY_FOLDER
    return _libraries.get(folder) or _libraries.setdefault(folder, _Library(folder))
