"""The chat templates of real models, as TRL ships them, on a tokenizer with their own tokens."""

import re
from pathlib import Path

import pytest
import trl
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from sparring import UsageError
from sparring.client.inference.chat_format import ChatFormat
from sparring.models import Turn
from sparring.training.algorithms.sft import teacher_examples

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


def chat_format(name, thinking=False):
    template = (Path(trl.__file__).with_name("chat_templates") / f"{name}.jinja").read_text()
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: at for at, letter in enumerate(letters)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(sorted(set(re.findall(r"<\|\w+\|?>|<\w+\|>|<\w+_of_turn>", template))))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<bos>", eos_token="<eos>")
    tokenizer.chat_template = template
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
