"""Chat files as people have them."""

import json

import pytest

from sparring.errors import UsageError
from sparring.training.chat.dataset import load_chat_data
from sparring.training.chat.lines import numbered_lines
from sparring.training.chat.rows import parse_chat
from sparring.training.chat.tokens import ChatEncoder
from sparring.training.chat.validate import validate

ASKED, ANSWER = {"role": "user", "content": "Add\n\n1 1"}, {"role": "assistant", "content": "2"}
ROW = {"messages": [ASKED, ANSWER]}


def read_chats(path):
    return (parse_chat(number, text) for number, text in numbered_lines(path))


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
    ],
)
def test_other_forms_give_the_same_chat(file, content):
    assert [chat.messages for chat in read_chats(file(content))] == [[ASKED, ANSWER]]


def test_an_arrays_problems_have_their_lines(file):
    text = json.dumps([ROW, {"messages": []}], indent=1)
    assert [problem.line for problem in validate(file(text)).problems] == [14]
    for broken, message in ((text[:-1], "neither one whole"), (text[:-6], "not valid JSON")):
        with pytest.raises(UsageError, match=message):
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
    encoder.tokenizer.chat_template = "{% for m in messages %}{{ m.reasoning_content }}{% endfor %}"
    assert not warned(encoder)


def test_ktos_bad_examples_are_named_and_not_trained_on(file, tiny_model):
    path = file([ROW | {"label": True}, {"prompt": "Add", "completion": "3", "label": False}])
    warning = validate(path).warnings[0]
    assert "label: false" in warning.message and warning.lines == [2]
    assert len(load_chat_data(path, ChatEncoder.for_model(tiny_model)).training) == 1
