"""A kill or a full disk, at each step of writing files: all are the earlier ones, or all new."""

import errno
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
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.exists()}


def is_tidy(folder):
    return not any(path.is_symlink() or path.is_dir() for path in folder.iterdir())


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


@pytest.mark.parametrize("fault", [kill, no_space, interrupt])
@pytest.mark.parametrize("command", [export, run])
def test_a_fault_at_any_step_leaves_no_mix(command, fault, tmp_path):
    builds = {}
    for size in (2, 3):
        (tmp_path / str(size)).mkdir()
        command(tmp_path / str(size), size)
        builds[size] = visible(tmp_path / str(size))

    sizes = []
    for step in itertools.count():
        folder = shutil.copytree(tmp_path / "2", tmp_path / f"step {step}")
        ending = in_child(before_step(step, fault), lambda folder=folder: command(folder, 3))
        assert visible(folder) in builds.values()
        sizes.append(2 if visible(folder) == builds[2] else 3)
        assert sizes[-1] == 3 or ending != "returned"
        if command is export:
            assert gl.load_compiled(folder / "model")([1.0] * sizes[-1]).sum() == -sizes[-1]

        write(folder, ["other"], b"")
        assert is_tidy(folder)
        assert visible(folder) == builds[sizes[-1]] | {"other": b""}
        if ending == "no fault":
            break
    assert set(sizes) == {2, 3}


def test_a_second_kill_while_tidying_up(tmp_path):
    def killed_at(step, folder, content):
        before = visible(folder)
        ending = in_child(before_step(step, kill), lambda: write(folder, "ab", content))
        assert visible(folder) in (before, dict.fromkeys("ab", content))
        return ending == "killed"

    for step in itertools.count(0, 3):
        (folder := tmp_path / str(step)).mkdir()
        write(folder, "a", b"first")
        if not killed_at(step, folder, b"second"):
            break
        for again in itertools.count():  # each attempt starts from what the last one left
            if not killed_at(again, folder, b"attempt %d" % again):
                break
        assert is_tidy(folder)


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


def test_writers_of_one_folder_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            list(pool.map(lambda k: write(tmp_path, "abc", b"%d" % k), range(4)))
            assert len(set(visible(tmp_path).values())) == 1 and is_tidy(tmp_path)


def test_a_file_system_without_links(tmp_path, monkeypatch):
    def refuse(*args):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(os, "symlink", refuse)
    for content in (b"first", b"second"):
        write(tmp_path, "ab", content)
        assert visible(tmp_path) == dict.fromkeys("ab", content) and is_tidy(tmp_path)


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


def test_a_link_in_the_place_of_the_drafts_is_not_followed(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes").touch()
    (tmp_path / f".gradloom-drafts-{os.geteuid()}").symlink_to("mine")
    with pytest.raises(gl.Error, match="cannot write"):
        write(tmp_path, "a", b"")
    assert (tmp_path / "mine" / "notes").exists()
