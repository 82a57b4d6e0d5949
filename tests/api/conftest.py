import pytest

from gradloom._native import calls


@pytest.fixture
def compilations(monkeypatch):
    """Grows by one whenever machine code is loaded."""
    made, executable = [], calls.Executable

    def counted(*args, **kwargs):
        made.append(executable(*args, **kwargs))
        return made[-1]

    monkeypatch.setattr(calls, "Executable", counted)
    calls._shared_code.cache_clear()
    return made
