"""The op library. Each op is read from its `.loom` file when it is first used."""

from gradloom._api import modules as _modules
from gradloom._api import op as _op
from gradloom.dsl import modules as _library


def __getattr__(name: str) -> _op.Op:
    definition = _library.library_lookup(name)
    if definition is None:
        raise _modules.no_such_op("the library", name, __dir__())
    op: _op.Op = globals().setdefault(name, _op.Op(definition, home=__name__))
    return op


def __dir__() -> list[str]:
    return _library.library_names()
