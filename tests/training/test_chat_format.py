"""The chat templates of real models, as TRL ships them, on a tokenizer with their own tokens."""

import re
from pathlib import Path

import pytest
import trl
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from sparring import UsageError
from sparring.client.inference.chat_format import ChatFormat
from sparring.messages import assistant_message, read_calls, tool_call, written
from sparring.models import Turn
from sparring.training.algorithms.sft import teacher_examples
from sparring.training.chat.rows import parse_chat
from sparring.training.chat.tokens import ChatEncoder

ENDS = {
    "gemma": "<end_of_turn>",
    "gemma3": "<end_of_turn>",
    "gemma4_v10": "<turn|>",
    "glm4moe": "<|user|>",
    "gptoss": "<|return|>",
    "lfm2_2_5_v3": "<|im_end|>",
    "llama3_2": "<|eot_id|>",
    "mistral_v3": "<eos>",
    "olmo3_think": "<eos>",
    "phi3": "<|end|>",
    "phi4_mini": "<|end|>",
    "qwen2_5": "<|im_end|>",
    "qwen3": "<|im_end|>",
    "qwen3_5_think": "<|im_end|>",
    "qwen3_thinking_2507": "<|im_end|>",
}
FIRST = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "One?"}]
SECOND = [*FIRST, {"role": "assistant", "content": "Uno."}, {"role": "user", "content": "Two?"}]


def chat_format(name, thinking=False, edit=""):
    template = (Path(trl.__file__).with_name("chat_templates") / f"{name}.jinja").read_text()
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: at for at, letter in enumerate(letters)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(sorted(set(re.findall(r"<\|\w+\|?>|<\w+\|>|<\w+_of_turn>", template))))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<bos>", eos_token="<eos>")
    tokenizer.chat_template = edit + template
    return ChatFormat(tokenizer, thinking)


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("name", ENDS)
def test_sft_teaches_the_answer_after_the_prompts_of_evaluation(name, thinking):
    chat = chat_format(name, thinking)
    turns = [
        Turn(role="r", messages=messages, reply=reply, rewards={}, breakdown={})
        for messages, reply in ((FIRST, "Uno."), (SECOND, "Dos."))
    ]
    examples = teacher_examples(chat, turns)
    for turn in turns:
        prompt, reply = chat.prompt_ids(turn.messages), chat.reply_ids(turn.reply)
        (example,) = [
            e for e in examples if e["input_ids"][: len(prompt + reply)] == prompt + reply
        ]
        assert example["labels"][len(prompt) - 1 :][: len(reply) + 1] == [-100, *reply]
        text = chat.tokenizer.decode(prompt + reply)
        assert "Be brief." in text and text.endswith(turn.reply + ENDS[name])
        last_turn = text.rpartition("?")[2]
        assert last_turn.count("<think>") == last_turn.count("</think>")
        assert chat.reply_text(reply) == turn.reply
    if not thinking:
        row = {"messages": [*SECOND, {"role": "assistant", "content": "Dos."}]}
        assert ChatEncoder(chat.tokenizer).examples(parse_chat(1, row)) == examples


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think", "deepseek_r1_distill", "olmo3_think"])
def test_thinking_is_off_unless_asked_for_and_is_never_the_answer(name):
    quiet, chat = chat_format(name), chat_format(name, thinking=True)
    assert quiet.tokenizer.decode(quiet.prompt_ids(FIRST)).rstrip().endswith("</think>")
    prompt = chat.tokenizer.decode(chat.prompt_ids(FIRST)).rstrip()
    assert not prompt.endswith("</think>")
    thought = ("" if prompt.endswith("<think>") else "<think>") + "Is it 7?"
    assert chat.reply_text(chat.tokenizer.encode(thought + "</think>\n\n8")) == "8"
    assert chat.reply_text(chat.tokenizer.encode(thought)) == ""


def test_a_thinking_model_gets_room_to_think(settings):
    assert settings(thinking=True).reply_tokens(256) == 256 + 2048
    assert settings(thinking=True, max_reply_tokens=900).reply_tokens(256) == 900


def test_a_template_that_cannot_be_used_is_named():
    with pytest.raises(UsageError, match="chat template"):
        chat_format("llava_next").reply_ids("Uno.")


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think", "deepseek_r1_distill", "gptoss"])
@pytest.mark.parametrize(
    "answer", [{"content": "Uno.", "reasoning": "Count."}, {"content": "<think>Count.</think>Uno."}]
)
def test_a_files_reasoning_is_learnt_as_the_model_would_write_it(name, answer):
    chat = chat_format(name, thinking=True)
    row = {"messages": [*FIRST, {"role": "assistant", **answer}]}
    (example,) = ChatEncoder(chat.tokenizer).examples(parse_chat(1, row))
    learnt = [token for token in example["labels"] if token != -100]
    assert example["input_ids"] == chat.prompt_ids(FIRST) + learnt
    assert "Count." in chat.tokenizer.decode(learnt) and chat.reply_text(learnt) == "Uno."
    whole = chat.tokenizer.decode(example["input_ids"])
    assert whole.count("<think>") == whole.count("</think>") <= 1


TYPES = {"code": "string", "price": "number", "sure": "boolean"}
PROPERTIES = {name: {"type": kind, "description": name} for name, kind in TYPES.items()}
PAY = {
    "name": "pay",
    "description": "Pay.",
    "parameters": {"type": "object", "properties": PROPERTIES},
}
TOOLS = [{"type": "function", "function": PAY}]
MOVE = written("", [tool_call("pay", {"code": "f(x, a='1')\n\"b\"", "price": 2.5, "sure": True})])


@pytest.mark.parametrize(
    "name",
    [
        "qwen2_5",
        "qwen3_coder",
        "llama3_2",
        "gemma4_v10",
        "glm4_7",
        "lfm2_2_5_v3",
        "mistral_medium_3_5",
        "olmo3_instruct",
        "phi4_mini",
    ],
)
def test_a_template_that_no_library_knows_keeps_its_own_tools(name):
    chat = chat_format(name, edit="{# As a fine-tune might have edited it. #}")
    result = {"role": "tool", "tool_call_id": "call00000", "content": "Paid."}
    prompt = chat.prompt_text([*FIRST, assistant_message(MOVE, []), result], TOOLS)
    assert "Pay." in prompt and "Paid." in prompt and "Call a tool with" not in prompt
    assert chat.reply_text(chat.reply_ids(MOVE, TOOLS), TOOLS) == MOVE
    assert chat.reply_text(chat.reply_ids("No call.", TOOLS), TOOLS) == "No call."


def test_a_local_models_draft_is_no_call_and_its_arguments_may_be_a_string():
    chat, call = chat_format("qwen2_5"), '{"name": "pay", "arguments": "{\\"price\\": 1}"}'
    reply = chat.encode(f"<thinking>{MOVE}</thinking><tool_call>{call}</tool_call><|im_end|>")
    assert read_calls(chat.reply_text(reply, TOOLS))[1] == [tool_call("pay", {"price": 1})]


def test_a_call_that_was_cut_is_kept_as_it_was_written():
    chat, cut = chat_format("qwen2_5"), '<tool_call>{"name": "pay", "argu'
    assert chat.reply_text(chat.encode(cut), TOOLS) == cut


def test_a_template_that_lists_no_tools_gets_them_as_text():
    assert "pay(code: string" in chat_format("deepseekv3").prompt_text(FIRST, TOOLS)


def test_calls_that_cannot_be_read_are_not_scored_as_silence():
    with pytest.raises(UsageError, match="cannot read"):
        chat_format("muse_spark").reply_text([], TOOLS)
