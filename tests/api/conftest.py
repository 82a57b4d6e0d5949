import pytest

from gradloom import _native


@pytest.fixture
def compilations(monkeypatch):
    """Grows by one whenever machine code is loaded."""
    made, executable = [], _native.Executable

    def counted(*args, **kwargs):
        made.append(executable(*args, **kwargs))
        return made[-1]

    monkeypatch.setattr(_native, "Executable", counted)
    _native._shared_code.cache_clear()
    return made
