"""A game with no teacher, and a model that learns it in seconds. Nothing is downloaded."""

from itertools import product
from typing import ClassVar

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from sparring.server.games import kit

ANSWERS = {"red": "stop", "green": "go"}
NOISE = ["a", "b", "c", "d", "e", "f"]
SPECIAL = ["<pad>", "<user>", "<model>", "<end>"]
TEMPLATE = (
    "{% for m in messages %}<{{ 'model' if m.role == 'assistant' else 'user' }}> "
    "{{ m.content }} <end> {% endfor %}{% if add_generation_prompt %}<model> {% endif %}"
)
# What `Settings.from_preset` needs changed, for this game and this model.
SMALL = {"grpo_steps": 30, "groups_per_step": 4, "group_size": 16, "grpo_learning_rate": 3e-3}
SMALL |= {"eval_episodes": 24, "micro_batch": 64, "checkpoint_every": 100}


class Light(kit.Match):
    def __init__(self, words):
        super().__init__(success={"driver": False})
        self.answer = ANSWERS[words.split()[-1]]
        self.ask("driver", words)

    def view(self, role):
        return {}

    def respond(self, reply):
        won = self.success["driver"] = reply.split()[:1] == [self.answer]
        self.finish("right" if won else "wrong")
        return {"driver": {"success": float(won)}}


class LightsGame(kit.ListedGame):
    name = "lights"
    description = "Say what a traffic light means."
    reply_tokens: ClassVar = {"driver": 2}
    default_role = "driver"

    def tasks(self):
        texts = map(" ".join, product(NOISE, NOISE, NOISE, ANSWERS))
        return [kit.Task(text, kit.split_of(text), "easy", "lights", {}) for text in texts]

    def start(self, task, options):
        return Light(task.task_id)

    def players(self, role):
        return {"scripted": kit.Player(lambda seat: "stop")}


class TaughtLight(Light):
    def teach(self, rng):
        return self.answer


class TaughtLightsGame(LightsGame):
    name = "taught"

    def start(self, task, options):
        return TaughtLight(task.task_id)


def save_model(path):
    words = [*SPECIAL, *ANSWERS, *ANSWERS.values(), *NOISE]
    core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "<pad>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.add_special_tokens(SPECIAL)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", pad_token="<pad>")
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(path)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    ids = {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(words), num_attention_heads=4, initializer_range=0.1, **sizes, **ids
    )
    LlamaForCausalLM(config).save_pretrained(path)
    return str(path)


def reward_gain(folder):
    """The mean reward of GRPO's last five steps, less that of its first five."""
    rewards = [row["mean_reward"] for row in folder.metrics("grpo")]
    return (sum(rewards[-5:]) - sum(rewards[:5])) / 5
