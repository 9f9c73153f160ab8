"""Runs in the sandbox, as text. It stands in for the SDKs, and knows nothing of what they do.

Each call takes the next of the replies that the server has made so far. The first call that has
none ends the run, and the server then answers it and runs the patch again.
"""

import sys
from typing import Any


class Unanswered(BaseException):
    pass


def run_patch(
    patch: str, entry_point: str, arguments: list[Any], errors: dict[str, str], replies: list[Any]
) -> dict[str, Any]:
    """`errors` names each module that can be imported, with its exception if it has one."""
    calls: list[Any] = []
    exceptions = {module: type(name, (Exception,), {}) for module, name in errors.items() if name}

    def ask(path: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(calls) <= len(replies):
            calls.append([path, list(args), kwargs])
        if len(calls) > len(replies):
            raise Unanswered
        kind, value = replies[len(calls) - 1]
        if kind == "raise":
            raise exceptions[path[0]](value)
        return stand_in([*path, "()"]) if kind == "client" else value

    def stand_in(path: list[str]) -> Any:
        class StandIn:
            def __getattr__(self, name: str) -> Any:
                if name.startswith("_"):
                    raise AttributeError(name)
                is_error = len(path) == 1 and name == errors[path[0]]
                return exceptions[path[0]] if is_error else stand_in([*path, name])

            def __setattr__(self, name: str, value: Any) -> None:
                ask([*path, name, "="], (value,), {})

            def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
                return ask(path, args, kwargs)

        return StandIn()

    sys.modules.update({module: stand_in([module]) for module in errors})
    namespace: dict[str, Any] = {"__name__": "application"}
    try:
        exec(patch, namespace)
        return {"calls": calls, "result": namespace[entry_point](*arguments)}
    except MemoryError:
        raise
    except BaseException as error:
        return {"calls": calls, "raised": f"{type(error).__name__}: {error}"}
