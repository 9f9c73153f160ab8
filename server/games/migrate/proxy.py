"""Runs in the sandbox. It stands in for the SDKs, and knows nothing of what they do.

Each call is put to the server, which checks it before it gives the reply.
"""

import sys
from collections.abc import Callable
from typing import Any

# The sandbox puts this in the module before it runs.
ask_server: Callable[[object], Any]

_compiled: dict[str, Any] = {}


class Unanswered(BaseException):
    pass


class StandIn:
    def __init__(self, test: int, path: list[str], exception: type[Exception] | None) -> None:
        vars(self).update(_test=test, _path=path, _exception=exception)

    def _ask(self, path: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        kind, value = ask_server([self._test, path, list(args), kwargs])  # noqa: F821
        if kind in ("raise", "stop"):
            raise self._exception(value) if kind == "raise" else Unanswered
        return StandIn(self._test, [*path, "()"], self._exception) if kind == "client" else value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if len(self._path) == 1 and self._exception and name == self._exception.__name__:
            return self._exception
        return StandIn(self._test, [*self._path, name], self._exception)

    def __setattr__(self, name: str, value: Any) -> None:
        self._ask([*self._path, name, "="], (value,), {})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._ask(self._path, args, kwargs)


def run_test(
    test: int, patch: str, entry_point: str, arguments: list[Any], errors: dict[str, str]
) -> dict[str, Any]:
    """`errors` names each module that can be imported, with its exception if it has one."""
    stand_ins: dict[str, Any] = {
        module: StandIn(test, [module], type(name, (Exception,), {}) if name else None)
        for module, name in errors.items()
    }
    sys.modules.update(stand_ins)
    namespace: dict[str, Any] = {"__name__": "application"}
    try:
        if patch not in _compiled:
            _compiled[patch] = compile(patch, "<string>", "exec")
        exec(_compiled[patch], namespace)
        return {"result": namespace[entry_point](*arguments)}
    except MemoryError:
        raise
    except BaseException as error:
        return {"raised": f"{type(error).__name__}: {error}"}
