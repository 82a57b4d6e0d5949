"""The manual's examples run and print what it shows, and what it points to exists."""

import re
from urllib.parse import urlsplit

import pytest
from docs.pages import PAGES, ROOT, anchors, blocks, code_spans, links, name_of
from docs.reader import Reader

from gradloom.compiler.frontend.builtins import COMPILE_TIME, MATH
from gradloom.compiler.target import TARGET_NAMES

DOCS = ROOT / "docs"


def has_examples(page):
    return any("not run" not in block.markers for block in blocks(page))


@pytest.mark.parametrize("page", [*filter(has_examples, PAGES)], ids=name_of)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Reader(tmp_path).follow(blocks(page))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    def resolves(link):
        path = page.parent / link.path if link.path else page
        return path.exists() and (not link.fragment or link.fragment in anchors(path))

    local = [link for link in map(urlsplit, links(page)) if not link.scheme]
    assert [link.geturl() for link in local if not resolves(link)] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_named_sources_exist(page):
    """A path may start at the root, beside the page, or in `compiler/` or `tests/`."""
    starts = [ROOT, page.parent, ROOT / "compiler", ROOT / "tests"]
    words = (word for span in code_spans(page) for word in span.split())
    paths = [word for word in words if re.fullmatch(r"([\w.]+/)+(\w+\.(py|ll|loom|lark))?", word)]
    assert [path for path in paths if not any((s / path).exists() for s in starts)] == []


def test_the_readme_links_to_every_page():
    listed = {ROOT / urlsplit(link).path for link in links(ROOT / "README.md")}
    assert set(DOCS.glob("*.md")) - listed == set()


def test_every_builtin_is_listed():
    section = (DOCS / "language.md").read_text(encoding="utf-8").partition("## Built-ins")[2]
    assert {*COMPILE_TIME, *MATH} - set(re.findall(r"\w+", section)) == set()


def test_every_target_is_listed():
    assert set(TARGET_NAMES) - set(code_spans(DOCS / "deployment.md")) == set()
