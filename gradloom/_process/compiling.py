"""The `with` block around every compile."""

from __future__ import annotations

from gradloom._process.collector import pause_collector
from gradloom._process.progress import show_progress
from gradloom._process.undoing import Undoing
from gradloom._system.base import Undo
from gradloom._system.float_mode import reset_float_mode


def compiling(name: str) -> Undoing[None]:
    """Readies the thread for the work inside, and reports on it. It may be nested."""

    def enter(undo: Undo) -> None:
        pause_collector(undo)
        reset_float_mode(undo)
        show_progress(name, undo)

    return Undoing(enter)
