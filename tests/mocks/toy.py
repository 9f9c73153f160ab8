"""A game with no teacher, and a model that learns it in seconds. Nothing is downloaded."""

import resource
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


class Junction(kit.Match):
    """Two lights in a row. A wrong answer to the first brings a lecture of 1,000 words."""

    def __init__(self, words):
        super().__init__(success={"driver": False})
        self.light, self.right = words.split()[-1], 0
        self.ask("driver", words)

    def view(self, role):
        return {}

    def respond(self, reply):
        is_right = reply.split()[:1] == [ANSWERS[self.light]]
        self.right += is_right
        if self.moves_made("driver") == 1:
            self.light = "red" if self.light == "green" else "green"
            self.ask("driver", self.light if is_right else "a " * 1000 + self.light)
        else:
            self.success["driver"] = self.right == 2
            self.finish("right" if self.right == 2 else "wrong")
        return {"driver": {"right": 0.5 * is_right}}


class JunctionGame(LightsGame):
    name = "junction"
    training_modes: ClassVar = {"multi-turn": {"max_turns": 2}}

    def start(self, task, options):
        return Junction(task.task_id)


class Crossing(kit.Match):
    """Both roles see the same light, and must answer it in opposite ways."""

    def __init__(self, words):
        super().__init__(success={"driver": False, "walker": False})
        self.words = words
        self.ask("driver", words)

    def view(self, role):
        return {"light": self.words.split()[-1]}

    def respond(self, reply):
        role = self.role
        won = self.success[role] = reply.split()[:1] == [answer_of(role, self.view(role)["light"])]
        if role == "driver":
            self.ask("walker", self.words)
        else:
            self.finish("crossed")
        return {role: {"success": float(won)}}


def answer_of(role, light):
    return "stop" if (role == "driver") == (light == "red") else "go"


class CrossingGame(LightsGame):
    name = "crossing"
    reply_tokens: ClassVar = {"driver": 1, "walker": 1}

    def start(self, task, options):
        return Crossing(task.task_id)


def save_model(path, more_words=(), **config):
    words = [*SPECIAL, *ANSWERS, *ANSWERS.values(), *NOISE, *more_words]
    core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "<pad>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.add_special_tokens(SPECIAL)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", pad_token="<pad>")
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(path)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    ids = {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    sizes |= {"num_attention_heads": 4, "vocab_size": len(words)} | config
    LlamaForCausalLM(LlamaConfig(initializer_range=0.1, **sizes, **ids)).save_pretrained(path)
    return str(path)


def speed(folder):
    """A line with GRPO's rollouts a second, and the peak memory of the GPU or else the process."""
    steps = folder.metrics("grpo")
    rate = sum(sum(s["group_sizes"]) for s in steps) / sum(s["step_seconds"] for s in steps)
    if torch.cuda.is_available():
        return f"{rate:.0f} rollouts a second; {torch.cuda.max_memory_allocated() >> 20} MB of GPU"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return f"{rate:.0f} rollouts a second; {peak} MB of RAM"


def reward_gain(folder, role=None):
    """The mean reward of GRPO's last five steps, less that of its first five."""
    rewards = [row["mean_reward"] for row in folder.metrics("grpo") if role in (None, row["role"])]
    return (sum(rewards[-5:]) - sum(rewards[:5])) / 5
