import pytest

from gradloom._native import calls


@pytest.fixture
def compilations(monkeypatch):
    """Grows by one whenever machine code is loaded."""
    made, load = [], calls.native_call

    def counted(*args, **kwargs):
        made.append(load(*args, **kwargs))
        return made[-1]

    monkeypatch.setattr(calls, "native_call", counted)
    calls._shared_code.cache_clear()
    return made
