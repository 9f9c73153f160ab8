"""Chat files as people have them."""

import json
import os
import subprocess
import sys

import pytest

from sparring.errors import UsageError
from sparring.files import json_rows
from sparring.training.chat.dataset import load_chat_data
from sparring.training.chat.rows import parse_chat
from sparring.training.chat.tokens import ChatEncoder
from sparring.training.chat.validate import validate

ASKED, ANSWER = {"role": "user", "content": "Add\n\n1 1"}, {"role": "assistant", "content": "2"}
ROW = {"messages": [ASKED, ANSWER]}


def read_chats(path):
    return (parse_chat(number, row) for number, row in json_rows(path))


@pytest.fixture
def file(tmp_path):
    def file(content):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / "chat.json").write_text(text)
        return tmp_path / "chat.json"

    return file


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([ROW]),
        "\ufeff\n" + json.dumps([ROW], indent=2),
        [
            {
                "conversations": [
                    {"from": "human", "value": "Add\n\n1 1"},
                    {"from": "gpt", "value": "2"},
                ]
            }
        ],
        [{"instruction": "Add", "input": "1 1", "output": "2"}],
        [{"prompt": [ASKED], "completion": "2"}],
        [{"messages": [ASKED | {"role": "USER"}, ANSWER | {"role": "Assistant "}]}],
        [
            {
                "messages": [
                    m | {"content": [{"type": "text", "value": m["content"]}]}
                    for m in ROW["messages"]
                ]
            }
        ],
    ],
)
def test_other_forms_give_the_same_chat(file, content):
    assert [chat.messages for chat in read_chats(file(content))] == [[ASKED, ANSWER]]


def test_an_arrays_problems_have_their_lines(file):
    text = json.dumps([ROW, {"messages": []}], indent=1)
    assert [problem.line for problem in validate(file(text)).problems] == [14]
    for broken in (text[:-1], text[:-6]):
        with pytest.raises(UsageError, match=r"line 1\d: not valid JSON"):
            validate(file(broken))


def test_tools_may_be_json_text(file):
    tools = [{"type": "function", "function": {"name": "add"}}]
    assert next(read_chats(file([ROW | {"tools": json.dumps(tools)}]))).tools == tools


def test_reasoning_that_the_template_drops_is_named(file, tiny_model):
    path = file([{"messages": [ASKED, ANSWER | {"reasoning_content": "One and one."}]}])
    encoder = ChatEncoder.for_model(tiny_model)

    def warned(encoder):
        return any("reasoning_content" in one.message for one in validate(path, encoder).warnings)

    assert warned(encoder) and warned(None)
    encoder.tokenizer.chat_template = (
        "{% for m in messages %}{{ m.reasoning_content }}{{ m.content }}{% endfor %}"
    )
    assert not warned(ChatEncoder(encoder.tokenizer))


def test_ktos_bad_examples_are_named_and_not_trained_on(file, tiny_model):
    path = file([ROW | {"label": True}, {"prompt": "Add", "completion": "3", "label": False}])
    warning = validate(path).warnings[0]
    assert "label: false" in warning.message and warning.lines == [2]
    assert len(load_chat_data(path, ChatEncoder.for_model(tiny_model)).training) == 1


WORSE = ANSWER | {"content": "3"}


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": [ASKED], "chosen": {"from": "gpt", "value": "2"}, "rejected": WORSE},
        {"instruction": "Add", "input": "1 1", "chosen": "2", "rejected": "3"},
        {"prompt": [ASKED], "chosen": [ANSWER], "rejected": [WORSE]},
        {"prompt": "Add", "chosen": [ASKED, ANSWER], "rejected": [ASKED, WORSE], **ROW},
        {"chosen_messages": [ASKED, ANSWER], "rejected_messages": [ASKED, WORSE]},
        {"input": {"messages": [ASKED]}, "preferred_output": [ANSWER]},
    ],
)
def test_a_preference_row_is_trained_on_its_chosen_answer(file, row):
    (chat,) = read_chats(path := file([row]))
    assert [(m["role"], m["content"]) for m in chat.messages] == [
        tuple(m.values()) for m in ROW["messages"]
    ]
    assert "`chosen` is trained on" in validate(path).warnings[0].message


def test_only_the_chosen_answer_of_a_long_chat_is_learnt(file, tiny_model):
    (chat,) = read_chats(file([{"messages": [ASKED, WORSE, ASKED], "chosen": "2"}]))
    (example,) = (encoder := ChatEncoder.for_model(tiny_model)).examples(chat)
    assert encoder.tokenizer.decode([t for t in example["labels"] if t >= 0]) == "2<|im_end|>"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"chosen": "Human: Hi. Assistant: Hello", "rejected": "No"}, '"chosen", but no prompt'),
        (ROW | {"images": ["1.jpg"]}, '"images", and only text'),
        (ROW | {"tools": ["add"]}, "each tool must be like"),
        ({"instruction": "Add", "output": "2", "history": ["Hi"]}, "history must be"),
        ({"messages": [ASKED, {"from": "function_call", "value": "add(1)"}]}, "call is not JSON"),
        ({"messages": [ASKED, ANSWER | {"loss_weight": 0.0}]}, "nothing to learn"),
    ],
)
def test_a_row_that_would_lose_something_is_refused(file, row, cause):
    assert cause in validate(file([row])).problems[0].message


def test_sharegpts_calls_and_typed_parts_are_read_as_openais(file):
    tool, call = {"name": "math.add"}, {"name": "math.add", "arguments": {"a": 1}}
    result = {"from": "observation", "value": "2"}
    forms = [
        {"role": "assistant", "tool_calls": [{"function": call}]},
        {"from": "function_call", "value": json.dumps(call)},
        {"from": "function_call", "value": json.dumps([call])},
        {"role": "assistant", "content": [{"type": "tool_call", "value": json.dumps(call)}]},
    ]
    rows = [{"messages": [ASKED, one, result], "system": "Hi", "tools": [tool]} for one in forms]
    first, *others = read_chats(file(rows))
    system, _, made, answered = first.messages
    assert all(chat.messages == first.messages for chat in others) and system["content"] == "Hi"
    assert made["tool_calls"][0]["function"] == {"name": "math.add", "arguments": '{"a": 1}'}
    assert (answered["role"], answered["tool_call_id"]) == ("tool", made["tool_calls"][0]["id"])
    assert first.tools == [{"type": "function", "function": tool}]


def test_quick_loads_no_model_library_and_prints_accents_in_any_locale(file):
    path = file([{"messages": [ASKED, ANSWER | {"content": "Réponse"}]}])
    command = [sys.executable, "-P", "-Ximporttime", "-m", "sparring.cli", "validate", "--quick"]
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    child = subprocess.run([*command, path], capture_output=True, text=True, env=ascii_only)
    assert child.returncode == 0 and "ponse" in child.stdout and "smoke_only" in child.stdout
    assert not {"torch", "transformers", "gradio"} & set(child.stderr.split())
