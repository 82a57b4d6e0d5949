"""Replaces several files of one folder at a single moment, whenever the process may be killed.

A rename replaces only one file. So each name first becomes a link that still leads to its earlier
content, and one rename of `current` then switches them all:

    model.o -> .gradloom-drafts-<uid>/current/model.o
    .gradloom-drafts-<uid>/current -> old, and then new

Last, the files take the place of their links. After a kill, the folder's next writer does that.
"""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PREFIX = ".gradloom-drafts-"
_MOST_LINKS = 40  # as many as Linux follows
_NO_LINKS = (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)  # as on FAT


def real_path(name: str) -> Path:
    """Follows the user's links, but not those that lead into drafts."""
    path = Path(name)
    for _ in range(_MOST_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        try:
            target = os.readlink(path)  # in one step, as another writer may be replacing it
        except OSError:
            return path
        if target.startswith(_PREFIX):
            return path
        path = path.parent / target
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


@contextmanager
def drafts_in(folder: Path) -> Iterator[Drafts]:
    """Waits for the folder's other writers. What is not published by the end is dropped."""
    root = folder / f"{_PREFIX}{os.geteuid()}"
    with _locked(root):
        drafts = Drafts(root)
        drafts.settle()  # what a killed writer left
        try:
            yield drafts
        finally:
            drafts.settle()
            with suppress(OSError):  # the next writer removes it
                root.rmdir()


class Drafts:
    def __init__(self, root: Path) -> None:
        self._root, self._folder = root, root.parent
        self._old, self._new, self._current = root / "old", root / "new", root / "current"

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        self._new.mkdir(exist_ok=True)
        with (self._new / name).open("xb") as file:
            if (self._folder / name).exists():
                shutil.copymode(self._folder / name, self._new / name)
            yield file

    def publish(self) -> None:
        names = self._names()
        if len(names) > 1 and self._keep_earlier(names):
            for name in names:
                self._link(self._folder / name, self._through_current(name))
            self._link(self._current, self._new.name)
        for name in names:
            (self._new / name).replace(self._folder / name)

    def settle(self) -> None:
        """Turns each link back into the file that it shows, and deletes all else."""
        for name in self._names():
            link, shown = self._folder / name, self._current / name
            if link.is_symlink() and os.readlink(link) == self._through_current(name):
                if shown.exists():
                    shown.replace(link)
                else:
                    link.unlink()
        for path in list(self._root.iterdir()):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    def _names(self) -> list[str]:
        return sorted(os.listdir(self._new)) if self._new.is_dir() else []

    def _keep_earlier(self, names: list[str]) -> bool:
        """False if the file system has no links, so that files can only be renamed in turn."""
        self._old.mkdir()
        try:
            for name in names:
                if (self._folder / name).exists():
                    os.link((self._folder / name).resolve(), self._old / name)
            self._current.symlink_to(self._old.name)
        except OSError as error:
            if error.errno in _NO_LINKS:
                return False
            raise
        return True

    def _through_current(self, name: str) -> str:
        return str(self._current.relative_to(self._folder) / name)

    def _link(self, path: Path, target: str) -> None:
        draft = self._root / "link"
        draft.symlink_to(target)
        draft.replace(path)


@contextmanager
def _locked(root: Path) -> Iterator[None]:
    """Makes the folder and holds it. A kill releases the lock, so what it holds is abandoned."""
    while True:
        with suppress(FileExistsError):
            root.mkdir()
        try:
            descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:  # its last holder has just removed it
            continue
        try:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if _is_at(descriptor, root):
                _require_own(root)
                yield
                return
        finally:
            with suppress(OSError):  # closing is not enough if the child of a fork has a copy
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    except FileNotFoundError:
        return False


def _require_own(root: Path) -> None:
    """In a folder such as /tmp, anyone could have made it, and could then swap the drafts."""
    if root.parent.stat().st_mode & stat.S_ISVTX and root.lstat().st_uid != os.geteuid():
        raise PermissionError(errno.EACCES, f"{root} belongs to another user")
