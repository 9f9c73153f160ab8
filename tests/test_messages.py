"""Thoughts are read alike, whether the move is text or a call."""

import pytest

from sparring import Action, SparringEnv
from sparring.messages import read_calls, tool_call, without_thinking, written

THOUGHTS = [
    "<think>{}</think>",
    "<thinking>{}</thinking>",
    "<THINK>{}</Think>",
    "The template opened this. {}</think>",
    "<think>Hm.</think><thinking><think>{}</thinking>",
]


def fix(code):
    return written("", [tool_call("submit_fix", {"code": code})])


@pytest.mark.parametrize("thought", THOUGHTS)
def test_a_draft_in_a_thought_costs_nothing_as_text_or_as_a_call(url, thought):
    draft, right = (f"def reverse_string(text): return text{end}" for end in ("", "[::-1]"))
    with SparringEnv(f"{url}/debug") as env:
        for tools, form in ((False, str), (True, fix)):
            env.reset(task_id="reverse_string", tools=tools)
            reply = f"{thought.format(form(draft))}\n{form(right)}"
            assert env.step(Action(message=reply)).reward == 1


def test_an_unfinished_thought_makes_no_move_and_swallows_no_native_call():
    assert without_thinking("<thinking>draft") == "" and not read_calls(f"<thinking>{fix('')}")[1]
    call = tool_call("submit")
    assert read_calls(written("<thinking>Hm", [call])) == ("<thinking>Hm</thinking>", [call])


def test_a_tag_in_an_argument_is_text_and_a_call_that_is_only_mentioned_is_none():
    real = fix("tags = '</think>', '<think>'")
    (call,) = read_calls(real)[1]
    assert "</think>" in call["function"]["arguments"]
    assert read_calls(f"I shall write <tool_call> now.</think>{real}")[1] == [call]
