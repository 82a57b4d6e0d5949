"""How the command ends, when it is not for a mistake in the arguments."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from system_marks import needs_posix

from gradloom import __version__
from gradloom._cli import run

COMMAND = [sys.executable, "-m", "gradloom"]
BUFFERED = os.environ | {"PYTHONUNBUFFERED": ""}


def test_a_bug_is_called_one_and_can_be_reported(gradloom, monkeypatch):
    monkeypatch.setattr(run, "run_graph", lambda *args: {}["lost"])
    status, out, err = gradloom("run neg [1.0]")
    assert (status, out) == (70, "")
    assert "a bug in Gradloom" in err and "KeyError: 'lost'" in err
    assert "gradloom run neg '[1.0]'" in err and __version__ in err


def test_a_bug_under_a_python_target_is_not_the_users(gradloom, monkeypatch):
    Path("model.py").write_text("def f(x):\n    return x.T\n")
    monkeypatch.setattr("gradloom.compiler.frontend.views.Array", None)
    status, _, err = gradloom("run model.py:f f32:2x3")
    assert status == 70 and "a bug in Gradloom" in err


def test_wrong_arguments_to_a_jitted_function_are_the_users(gradloom):
    Path("model.py").write_text("import gradloom\ndef f(x):\n    return gradloom.jit(f)(x, x)\n")
    status, _, err = gradloom("run model.py:f f32:2")
    assert status == 1 and "model.py:3: TypeError" in err


@needs_posix
def test_ctrl_c_is_quiet(gradloom):
    Path("slow.py").write_text("import time\nprint('ready', flush=True)\ntime.sleep(100)\n")
    with subprocess.Popen(
        [*COMMAND, "run", "slow.py:f"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A job in the background inherits a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGINT)
        assert (*process.communicate(), process.returncode) == (b"", b"", 130)


def test_ctrl_c_while_the_commands_are_imported():
    script = """
import sys

def interrupt(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        raise KeyboardInterrupt

sys.addaudithook(interrupt)
from gradloom._cli import main
sys.exit(main(["--version"]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


@pytest.mark.parametrize("line", ["--help", "run neg f32:2", "run no_such_op"])
def test_a_closed_pipe_on_both_streams(line):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        done = subprocess.run([*COMMAND, *line.split()], stdout=closed, stderr=closed, env=BUFFERED)
    assert done.returncode == 141


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_no_room_for_the_results():
    with open("/dev/full", "wb") as full:
        command = [*COMMAND, "run", "neg", "1.0"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=BUFFERED)
    assert (done.returncode, done.stderr.splitlines()) == (1, [b"error: No space left on device"])


def test_no_standard_output(gradloom, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert gradloom("run neg 1.0 -o y.npy").status == 0


@needs_posix
def test_output_to_stdout_adds_to_the_file_that_the_shell_opened(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    words = ["emit", "relu", "f32:4", "--stage", "graph", "-o", "/dev/stdout"]
    with log.open("a") as file:
        subprocess.run([sys.executable, "-m", "gradloom", *words], stdout=file, check=True)
    assert log.read_text().startswith("earlier\n") and "f32[4]" in log.read_text()
