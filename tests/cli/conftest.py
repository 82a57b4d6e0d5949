import sys
from typing import NamedTuple

import pytest

from gradloom._cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def gradloom(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as exit:
            status = exit.code
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def refusal(gradloom):
    """Runs a command line that must fail, and returns its message."""

    def run(line):
        result = gradloom(line)
        assert result.status != 0
        assert result.out == ""
        return result.err

    return run
