import json

import pytest

from sparring.training.chat.dataset import load_chat_data
from sparring.training.chat.rows import parse_chat
from sparring.training.chat.tokens import ChatEncoder
from sparring.training.chat.validate import validate

USER = {"role": "user", "content": "Hi"}
CALL = {"function": {"name": "land", "arguments": '{"at": "home"}'}}


def row(*messages, **more):
    return json.dumps({"messages": messages, **more})


def said(content, **more):
    return {"role": "assistant", "content": content, **more}


def asking(number):
    return row({"role": "user", "content": f"Question {number}"}, said(f"Answer {number}"))


@pytest.fixture
def file(tmp_path):
    def file(lines, name="chat.jsonl"):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return tmp_path / name

    return file


@pytest.fixture
def encoder(tiny_model):
    return ChatEncoder.for_model(tiny_model)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"messages": [', "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("[1]", "one object"),
        ('{"left": "a", "right": "b"}', "it has left, right"),
        (row(), "not empty"),
        (row("hi"), "message 1: it must be an object"),
        (row({"role": ["bot"], "content": "a"}), "its role is"),
        (row(USER, said(None)), "message 2: it has no content"),
        (row(USER, said(7)), "a string, or a list of parts"),
        (row(USER, said([{"type": "image_url"}])), "only text"),
        (row(USER, said("a", tool_calls="land")), "must be a list"),
        (row(USER, said(None, tool_calls=[{"function": {}}])), "no name"),
        (row(USER, said("", function_call={"name": "f", "arguments": "{"})), "not a JSON object"),
        (row(USER), "nothing to learn"),
        (row(USER, said(" \n")), "nothing to learn"),
        (row(USER, said("a", weight=0)), "nothing to learn"),
        (row(said("a")), "nothing to learn"),
        (row(USER, said("\ud83d")), "surrogate"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_row_is_named_by_its_true_line(file, line, cause):
    found = validate(file([asking(1), "", "  ", line, asking(2)]))
    assert (found.readiness, found.rows, found.valid_rows) == ("fix_first", 3, 2)
    assert found.problems[0].line == 4 and cause in found.problems[0].message


def test_parts_and_tool_calls_are_valid_and_are_trained_on(file, encoder):
    parts = [{"type": "text", "text": "On "}, {"type": "text", "text": "it 😀"}]
    calling = {"role": "assistant", "tool_calls": [CALL]}
    line = row(USER, said("no", weight=0), USER, calling, USER | {"role": "tool"}, said(parts))
    assert validate(file([line]), encoder).valid_rows == 1
    (example,) = encoder.examples(parse_chat(1, json.loads(line)))
    learned = encoder.tokenizer.decode([token for token in example["labels"] if token != -100])
    call = '<tool_call>\n{"name": "land", "arguments": {"at": "home"}}\n</tool_call>'
    assert learned == f"{call}<|im_end|>On it 😀<|im_end|>"


def test_a_template_that_rewrites_earlier_turns_gives_an_example_for_each_reply(encoder):
    encoder.tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}:{{ '[think]' if loop.last and m.role == 'assistant' }}"
        "{{ m.content }}<|im_end|>{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
    )
    examples = encoder.examples(parse_chat(1, {"messages": [USER, said("a"), USER, said("b")]}))
    assert [encoder.tokenizer.decode(example["input_ids"]) for example in examples] == [
        "user:Hi<|im_end|>assistant:[think]a<|im_end|>",
        "user:Hi<|im_end|>assistant:a<|im_end|>user:Hi<|im_end|>assistant:[think]b<|im_end|>",
    ]


def test_token_figures_and_the_rows_that_would_be_cut(file, encoder):
    long = " the" * 100
    lines = [asking(1), row(USER, said(long)), row(USER | {"content": long}, said("a"))]
    found = validate(file(lines), encoder, max_length=80)
    lengths = sorted(
        len(encoder.tokenizer.apply_chat_template(json.loads(line)["messages"])["input_ids"]) - 1
        for line in lines
    )
    spread = found.tokens["input"]
    assert [spread.min, spread.median, spread.p90, spread.max] == [*lengths, lengths[-1]]
    assert (found.tokens["trainable"].min, found.tokens["trainable"].max) == (2, 101)
    assert {w.kind: w.lines for w in found.warnings} == {
        "cut": [2, 3],
        "nothing_left": [3],
        "small": [],
    }
    assert validate(file(lines), encoder, max_length=5).readiness == "fix_first"


def test_duplicates_and_overlap_are_warned_of(file, root):
    question = {"messages": [{"role": "user", "content": " question  3"}], "expected": "x"}
    data = file([*map(asking, range(20)), asking(5)])
    found = validate(data, eval_file=file([json.dumps(question)], "eval.jsonl"))
    assert found.readiness == "ready"
    assert {w.kind: w.lines for w in found.warnings} == {"duplicate": [21], "overlap": [4]}
    assert validate(file([asking(1)] * 50)).readiness == "smoke_only"

    scored = root / "tests/fixtures/version-1/train/eval/base.json"
    task = json.loads(scored.read_bytes())["episodes"][0]["task_id"]
    data = file([asking(1), row(USER, said("a"), task_id=task)])
    assert validate(data, eval_file=scored).warnings[0].lines == [2]


def test_no_question_is_both_trained_on_and_held_out(file, encoder):
    data = load_chat_data(file([asking(n % 10) for n in range(40)]), encoder, held_out=0.3)
    sides = [{tuple(e["input_ids"]) for e in side} for side in (data.training, data.held_out)]
    assert list(map(len, sides)) == [7, 3] and not sides[0] & sides[1]


@pytest.mark.outside
@pytest.mark.parametrize(
    ("name", "verdict", "rows"),
    [("drone_training", "ready", 103), ("toy_chat_fine_tuning", "smoke_only", 5)],
)
def test_real_files_get_one_verdict_however_they_were_saved(
    mbpp, tmp_path, encoder, name, verdict, rows
):
    original = mbpp.parent / "chat" / f"{name}.jsonl"
    windows = tmp_path / "windows.jsonl"
    windows.write_bytes(b"\xef\xbb\xbf\r\n" + original.read_bytes().replace(b"\n", b"\r\n\r\n"))
    for counting in (None, encoder):
        found = [validate(path, counting) for path in (original, windows)]
        assert {(f.readiness, f.rows, f.valid_rows) for f in found} == {(verdict, rows, rows)}
        assert found[0].tokens == found[1].tokens


def test_other_encodings_are_named(cli, tmp_path):
    path = tmp_path / "chat.jsonl"
    path.write_text(asking(1), encoding="utf-16")
    status, _, err = cli("validate", path, "--quick")
    assert status == 2 and "save it as UTF-8" in err
    path.write_text(asking(1).replace("Answer", "Réponse"), encoding="cp1252")
    status, _, err = cli("validate", path, "--quick")
    assert status == 2 and "line 1: not UTF-8" in err
