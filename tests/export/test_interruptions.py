"""A kill or a full disk, at each step of writing files: each is whole, old or new."""

import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from file_faults import before_step, in_child, kill, limit_file_size, no_space

import gradloom as gl
from gradloom._cli import main
from gradloom._files.writing import write_files


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def is_tidy(folder):
    return not any(folder.glob(".*"))


def write(folder, names, content):
    write_files([(str(folder / name), content) for name in names])


def export(folder, size, **options):
    gl.ops.neg.lower(gl.Spec((size,))).export(folder / "model", **options)


def run(folder, size):
    outputs = ["-o", str(folder / "y.npy"), "-o", str(folder / "dx.npy")]
    if main(["run", "neg", str([1.0] * size), "--grad", *outputs]):
        raise gl.Error("it has said why")


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.parametrize("fault", [kill, no_space, interrupt])
@pytest.mark.parametrize("command", [export, run])
def test_a_fault_at_any_step_leaves_whole_files(command, fault, tmp_path):
    builds = {}
    for size in (2, 3):
        (tmp_path / str(size)).mkdir()
        command(tmp_path / str(size), size)
        builds[size] = visible(tmp_path / str(size))

    outcomes = set()
    for step in itertools.count():
        folder = shutil.copytree(tmp_path / "2", tmp_path / f"step {step}")
        ending = in_child(before_step(step, fault), lambda folder=folder: command(folder, 3))
        files = visible(folder)
        assert files.keys() == builds[2].keys()
        assert all(files[name] in (builds[2][name], builds[3][name]) for name in files)
        assert files == builds[3] or ending not in ("returned", "no fault")
        assert is_tidy(folder) or ending == "killed"

        size = next((size for size in builds if files == builds[size]), None)
        outcomes.add(size)
        if command is export and size:
            assert gl.load_compiled(folder / "model")([1.0] * size).sum() == -size
        elif command is export:
            with pytest.raises(gl.Error, match="from different builds"):
                gl.load_compiled(folder / "model")
        if ending == "no fault":
            break
    assert outcomes == {2, None, 3}


@pytest.mark.parametrize("command", [export, run])
def test_a_write_that_really_fails(command, tmp_path):
    command(tmp_path, 2)
    before = visible(tmp_path)
    largest = max(map(len, before.values()))
    for limit in (0, largest // 2):
        assert in_child(limit_file_size(limit), lambda: command(tmp_path, 3)) == "refused"
        assert visible(tmp_path) == before and is_tidy(tmp_path)


@pytest.mark.skipif(not shutil.which("ar"), reason="needs ar")
def test_no_room_for_the_linker(tmp_path):
    assert in_child(limit_file_size(99), lambda: export(tmp_path, 2, static=True)) == "refused"
    assert visible(tmp_path) == {}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_device_stops_the_other_files(tmp_path):
    with pytest.raises(gl.Error, match="cannot write /dev/full: No space left"):
        write_files([(str(tmp_path / "a"), b"a"), ("/dev/full", b"b")])
    assert list(tmp_path.iterdir()) == []


def test_racing_writers_leave_whole_files(tmp_path):
    contents = [bytes([k]) * 100_000 * k for k in range(1, 5)]
    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            list(pool.map(lambda content: write(tmp_path, "abc", content), contents))
            assert set(visible(tmp_path).values()) <= set(contents) and is_tidy(tmp_path)


def test_the_longest_name(tmp_path):
    name = "a" * os.pathconf(tmp_path, "PC_NAME_MAX")
    write(tmp_path, [name], b"new")
    assert visible(tmp_path) == {name: b"new"}


def test_the_users_links_and_modes_are_kept(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "a").symlink_to("elsewhere/a")
    (tmp_path / "b").touch(0o600)
    write(tmp_path, "abc", b"new")
    assert (tmp_path / "elsewhere" / "a").read_bytes() == b"new"
    assert (tmp_path / "b").stat().st_mode & 0o777 == 0o600


def test_a_link_to_itself_is_refused(tmp_path):
    (tmp_path / "a").symlink_to("a")
    with pytest.raises(gl.Error, match="Too many levels of symbolic links"):
        write(tmp_path, "a", b"")
