"""A page that is wrong, or that leaves an example untested, fails."""

import pytest
from docs.pages import blocks
from docs.reader import Reader, shows


@pytest.mark.parametrize(
    ("shown", "printed", "agree"),
    [
        ("[0.6652409 ]", "[0.66524094]", True),
        ("a\n...\nd", "a\nb\nc\nd", True),
        ("[0.665]", "[0.666]", False),
        ("[0.5]", "[-0.5]", False),
        ("f32[3]", "f32[4]", False),
        ("a", "a\nb", False),
        ("", "a", False),
    ],
)
def test_outputs_are_compared(shown, printed, agree):
    assert shows(shown, printed) == agree


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```pycon\n>>> 1 + 1\n3\n```", "Got:"),
        ("```console\n$ echo one\ntwo\n```", "prints\none"),
        ("<!-- output of: echo one -->\n```llvm\ntwo\n```", "prints\none"),
        ("```sh\nfalse\ntrue\n```", "page.md:1"),
        ("```sh\necho pip install\n```", "not run: why"),
        ("```c\nint x;\n```", "needs a marker"),
        ("    indented code", "needs a marker"),
        ("```loom\nop f(x: T[]) -> y:\n    y = x\n```", "add a call"),
        ("<!-- file: main.c -->\n```c\nint x;\n```", "no later block"),
        ("<!-- not run: -->\n```c\nint x;\n```", "is none of"),
        ("<!-- skip: slow -->\n```c\nint x;\n```", "is none of"),
        ("<!-- not run: slow -->\nSome prose.", "no block follows"),
    ],
)
def test_a_faulty_page_fails(tmp_path, text, complaint):
    (tmp_path / "page.md").write_text(f"{text}\n")
    with pytest.raises(AssertionError, match=complaint):
        Reader(tmp_path).follow(blocks(tmp_path / "page.md"))
