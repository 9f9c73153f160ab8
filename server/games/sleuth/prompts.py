"""All that sleuth says to a model. Every token costs time in each rollout, so it says little."""

from sparring.server.functions.compare import literal, show
from sparring.server.functions.task import Arguments
from sparring.server.games.sleuth.box import NAME
from sparring.server.sandbox import Raised, Stopped

WRITE = "Write f in a Python code block."
LAST_TURN = "Last turn: write f."

Probe = dict[str, str]


def _form(arity: int) -> str:
    return "PROBE <literal>" if arity == 1 else "PROBE <tuple>"


def instructions(arity: int, probes_left: int, max_turns: int) -> str:
    if max_turns == 1 or not probes_left:
        return WRITE
    return f"Call f with lines of {_form(arity)}, up to {probes_left}. Then w{WRITE[1:]}"


def expected_form(arity: int) -> str:
    return f"Reply with lines of {_form(arity)}, or with `def {NAME}` in a Python code block."


def result_text(result: object) -> str:
    if isinstance(result, Stopped):
        return result.reason
    return f"raises {show(result)}" if isinstance(result, Raised) else show(result)


def probe(arguments: Arguments, result: object, origin: str) -> Probe:
    """`origin` is `given`, `probe` or `counterexample`."""
    inputs = ", ".join(map(literal, arguments))
    return {"input": inputs, "output": result_text(result), "origin": origin}


def line(probe: Probe) -> str:
    joint = " " if probe["output"].startswith(("raises ", "gives ")) else " = "
    return f"{NAME}({probe['input']}){joint}{probe['output']}"


def wrong(counterexample: Probe | None, got: object) -> str:
    if counterexample is None:
        return "Wrong, on inputs that stay hidden."
    return f"Wrong: {line(counterexample)}; yours: {result_text(got)}"
