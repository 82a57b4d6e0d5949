import pytest

from gradloom import _lowered


@pytest.fixture
def compilations(monkeypatch):
    """Grows by one whenever machine code is loaded."""
    made, executable = [], _lowered.Executable

    def counted(*args, **kwargs):
        made.append(executable(*args, **kwargs))
        return made[-1]

    monkeypatch.setattr(_lowered, "Executable", counted)
    _lowered._shared_code.cache_clear()
    return made
