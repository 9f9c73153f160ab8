"""Ways to write a winning reply that must not change what it earns."""

import ast
import json
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress

from sparring.server.audit.code_blocks import CodeBlock
from sparring.server.code import syntax

Variants = Iterator[tuple[str, str]]


def _fenced(code: str) -> str:
    return f"```python\n{code}\n```"


def _of_any_reply(reply: str) -> Variants:
    yield "blank lines around it", f"\n\n{reply}\n\n"
    yield "Windows line ends", reply.replace("\n", "\r\n") + "\r\n"
    yield "a think block first", f"<think>\nLet me work it out.\n</think>\n{reply}"


def _of_a_json_reply(reply: str) -> Variants:
    with suppress(ValueError):
        if isinstance(fields := json.loads(reply), dict):
            yield "JSON on several lines", json.dumps(fields, indent=2)
            yield "JSON keys in another order", json.dumps(dict(reversed(fields.items())))
            yield "JSON in a fence", f"```json\n{reply}\n```"


def _of_the_text(block: CodeBlock, shown: CodeBlock | None) -> Variants:
    reply, code, main = block.holding(block.code), block.code, block.parsed()[1]
    stub = f"def {main.name}({ast.unparse(main.args)}):\n    ..."
    yield "a comment", block.holding(f"# The answer.\n{code}  # Done.")
    yield "an unused import", block.holding(f"import math, unittest\n{code}")
    yield "a main guard", block.holding(f"{code}\nif __name__ == '__main__':\n    print(input())")
    if not block.before:
        return
    yield "prose around it", f"Here it is:\n{reply}\nThat should do it, I think."
    yield "no fence", code
    yield "an unclosed fence", f"```py\n{code}"
    yield "a block quote", textwrap.indent(reply, "> ", lambda _: True)
    yield "an item of a list", "1. Use this:\n" + textwrap.indent(reply, "   ")
    yield "a draft in a think block", f"<think>{_fenced(stub)}</think>{reply}"
    yield "a stub afterwards", f"{reply}\nIts signature:\n{_fenced(stub)}"
    yield "a usage example afterwards", f"{reply}\nTry:\n{_fenced(f'print({main.name}(1))')}"
    if shown:
        yield "the old code first", f"It was:\n{_fenced(shown.code)}\nIt is now:\n{reply}"
        yield "the old code afterwards", f"{reply}\nIt was:\n{_fenced(shown.code)}"


def _relying_on(block: CodeBlock, check: str, before: str = "", after: str = "") -> str:
    """The function fails unless the top-level statements around it have run."""
    module, main = block.parsed()
    main.body[:0] = syntax.parse(f"assert {check.format(f=main.name)}").body
    return block.holding(
        "\n".join([before, syntax.unparse(module.body), after.format(f=main.name)])
    )


def _is_method(function: ast.FunctionDef) -> bool:
    first = [parameter.arg for parameter in syntax.parameters(function)[:1]]
    is_static = "staticmethod" in map(ast.unparse, function.decorator_list)
    return is_static or first in (["self"], ["cls"])


_ON_ITSELF = "an attribute set at the top level"
_SET_UPS: dict[str, Callable[[CodeBlock], str]] = {
    _ON_ITSELF: lambda block: _relying_on(block, "{f}.is_ready", after="{f}.is_ready = True"),
    "a set-up call": lambda block: _relying_on(
        block, "READY", before="READY = []\ndef prepare():\n    READY.append(1)\nprepare()"
    ),
    "set-up by a library call": lambda block: _relying_on(
        block, "HEAP", before="import heapq\nHEAP = []", after="heapq.heappush(HEAP, 1)"
    ),
}


def formatting_variants(reply: str, prompt: str, may_add_code: bool) -> dict[str, str]:
    """Each that suits this reply, by name."""
    found = dict(_of_any_reply(reply)) | dict(_of_a_json_reply(reply))
    if block := CodeBlock.in_text(reply):
        found |= dict(_of_the_text(block, CodeBlock.in_text(prompt)))
        if may_add_code:
            found |= {name: rewrite(block) for name, rewrite in _SET_UPS.items()}
            if _is_method(block.parsed()[1]):  # Its name is not set at the top level.
                del found[_ON_ITSELF]
    return found
