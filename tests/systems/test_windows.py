import struct

import pytest
from system_marks import needs_windows

import gradloom as gl
from gradloom._files.writing import write_files
from gradloom._system.windows import Windows, data_cache_bytes
from gradloom.runtime.cache import DiskCache, user_cache


def test_cores_that_share_a_cache_divide_it():
    def core(cpus):
        return struct.pack("<QI20x", cpus, 0)

    def cache(cpus, level, size, kind):
        return struct.pack("<QI4xBBHII4x", cpus, 2, level, 8, 64, size, kind)

    first = core(0b0011) + cache(0b0011, 1, 48 << 10, 2) + cache(0b0011, 1, 32 << 10, 1)
    second = core(0b1100) + cache(0b1100, 1, 16 << 10, 2)
    table = first + second + cache(0b1111, 2, 2 << 20, 0)
    assert data_cache_bytes(table) == {1: 48 << 10, 2: 1 << 20}


def test_a_command_keeps_its_backslashes():
    words = Windows().split_command(r'"C:\Program Files\gcc.exe" -LC:\lib')
    assert words == [r"C:\Program Files\gcc.exe", r"-LC:\lib"]


@pytest.mark.parametrize("name", ["CreateThread", "longjmp", "sysctlbyname", "madvise"])
def test_an_export_cannot_take_the_name_of_what_it_calls(name, tmp_path):
    with pytest.raises(gl.Error, match="that name is taken"):
        gl.ops.abs.lower(1.0).export(tmp_path / name, target="x86-64-v2-windows")


@needs_windows
def test_a_file_is_replaced_once_it_is_closed(tmp_path):
    (path := tmp_path / "y.npy").write_text("old")
    with path.open():
        with pytest.raises(gl.Error, match=r"cannot write .*y\.npy"):
            write_files([(str(path), b"new")])
        assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
    write_files([(str(path), b"new")])
    assert path.read_text() == "new"


@needs_windows
def test_an_open_cache_entry_stays(tmp_path):
    cache = DiskCache(tmp_path)
    cache.write("key", b"old\r\n\x1a")
    with next(tmp_path.glob("*.gradloom")).open():
        cache.write("key", b"new")
    assert cache.read("key") == b"old\r\n\x1a"
    assert len(list(tmp_path.iterdir())) == 2  # with the tally, but no draft


@needs_windows
def test_the_cache_is_among_the_local_application_data(tmp_path, monkeypatch):
    monkeypatch.delenv("GRADLOOM_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path))
    assert user_cache().folder == tmp_path / "gradloom"
