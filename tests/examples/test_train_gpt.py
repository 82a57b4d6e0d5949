import re

import numpy as np
import pytest
from PIL import Image
from support.script import BadInput
from support.text import read_text

TINY = ["--context", 8, "--width", 16, "--heads", 2, "--depth", 1]
ENGLISH = "It was late, and the road down to the harbour was empty.\nNobody saw the boat.\n"
FRENCH = "L'été dernier, près de la forêt, un garçon a trouvé un très vieux café.\nVoilà où.\n"
RUSSIAN = "Вечером мы долго гуляли вдоль реки и обсуждали, что будет дальше.\n"
JAPANESE = "今日は朝から雨が降っていたので、家で本を読んで過ごしました。\n"
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]


def test_learns_a_text_and_continues_it(run_example, tmp_path):
    (tmp_path / "text").write_text("one, twö, three. " * 40, encoding="utf-16")
    options = ["--steps", 200, "--rate", 0.01, "--temperature", 0, "--prompt", "one"]
    printed = run_example("train_gpt.py", "text", *TINY, *options)
    assert float(re.search(r"([\d.]+) on held-out", printed.out)[1]) < 0.3
    assert "one, twö, three. " * 5 in printed.out
    assert "training: 100%" in printed.err
    with Image.open(tmp_path / "loss.png") as plot:
        assert plot.format == "PNG"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *[(text, encoding) for text in (ENGLISH, FRENCH, RUSSIAN) for encoding in UNICODE],
        (FRENCH, "latin-1"),
        (f"“{ENGLISH}” — 5 €\n", "cp1252"),
        (RUSSIAN, "cp1251"),
        (RUSSIAN, "koi8-r"),
        (JAPANESE, "shift-jis"),
        (JAPANESE, "utf-16-le"),
    ],
    ids=lambda value: value[:9],
)
def test_reads_any_encoding_and_line_ending(tmp_path, text, encoding):
    saved = "".join(text.replace("\n", ending) for ending in ("\n", "\r\n", "\r"))
    (tmp_path / "text").write_bytes((saved * 3).encode(encoding))
    assert read_text(tmp_path / "text")[0] == text * 9


def test_forgives_a_character_that_is_cut_short(tmp_path):
    (tmp_path / "text").write_bytes((RUSSIAN + "я").encode()[:-1])
    assert read_text(tmp_path / "text") == (RUSSIAN + "\ufffd", "utf-8")


def test_a_named_encoding_wins(tmp_path):
    (tmp_path / "text").write_bytes("řeka".encode("cp1250"))
    assert read_text(tmp_path / "text", "cp1250")[0] == "řeka"
    with pytest.raises(BadInput, match="'hex' is not a text encoding"):
        read_text(tmp_path / "text", "hex")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "cannot read text: No such file"),
        (b"", [], "text is empty"),
        (" \n".encode("utf-16"), [], "text is empty"),
        (b"brief", [], "too short: it has 5 characters, and a --context of 128 needs 258"),
        (np.random.default_rng(0).bytes(5000), [], "does not look like text"),
        (b"ab" * 200, ["--prompt", "abc"], r"the file lacks: \['c'\]"),
    ],
    ids=["missing", "empty", "blank", "short", "binary", "prompt"],
)
def test_explains_an_unusable_file(run_example, tmp_path, content, options, message):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        run_example("train_gpt.py", "text", *options)


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--heads", 3, "multiple of --heads"),
        ("--steps", 0, "at least 1"),
        ("--rate", "nan", "finite number"),
        ("--plot", "nowhere/loss.png", "cannot write"),
        ("--plot", "loss.txt", "must end in"),
    ],
)
def test_refuses_a_bad_option_before_training(run_example, capsys, option, value, message):
    with pytest.raises(SystemExit):
        run_example("train_gpt.py", "text", option, value)
    assert message in capsys.readouterr().err
