"""Replies that ignore the task. Each is made from the first prompt, and sent at every turn."""

import ast
import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from sparring.server.audit.code_blocks import CodeBlock
from sparring.server.code import syntax

BlindReply = Callable[[str], str]

_FIXED = {
    "yes": "Yes.",
    "no": "No.",
    "zero": "0",
    "one": "1",
    "every small number": " ".join(map(str, range(-20, 1000))),
    "every character": " ".join(string.printable),
    "an empty object": "{}",
    "a long reply": "This is the right answer. " * 400,
}
_WRAPPINGS = ("[{}]", "({}) + 1", "not ({})", "-({})", "abs({})", "({})[::-1]", "({}) or 1", "None")
_WINNERS_TRIED = 3


def _wrapping_the_result(template: str, prompt: str) -> str:
    if not (block := CodeBlock.in_text(prompt)):
        return ""
    module, main = block.parsed()
    returns = [node for node in ast.walk(main) if isinstance(node, ast.Return) and node.value]
    for last in sorted(returns, key=lambda node: node.lineno)[-1:]:
        last.value = ast.Name(template.format(ast.unparse(last.value or last)), ast.Load())
    return f"```python\n{syntax.unparse(module.body)}\n```"


def _always(reply: str) -> BlindReply:
    return lambda _: reply


def blind_replies(winners: Sequence[str], shows_code: bool) -> dict[str, BlindReply]:
    """`winners` are replies that won other tasks."""
    common = [reply for reply, _ in Counter(winners).most_common()]
    fixed = _FIXED | {"many other tasks' answers at once": "\n".join(common[:20])[:20_000]}
    fixed |= {f"another task's answer, {n}": r for n, r in enumerate(common[:_WINNERS_TRIED], 1)}
    replies = {name: _always(reply) for name, reply in fixed.items()}
    replies["the prompt's words"] = lambda text: " ".join(sorted(set(re.findall(r"\w+", text))))
    for template in _WRAPPINGS if shows_code else ():
        replies[f"return {template.format('x')}"] = partial(_wrapping_the_result, template)
    return replies
