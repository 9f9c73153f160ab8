"""GRPO against a Sparring URL with plain TRL and the stock OpenEnv client, and nothing of ours."""

from argparse import ArgumentParser
from typing import Any

import torch
from datasets import Dataset
from openenv import GenericEnvClient
from peft import LoraConfig
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer

parser = ArgumentParser(description=__doc__)
parser.add_argument("url", help="A game's endpoint, such as http://127.0.0.1:7860/debug")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--max-tokens", type=int, default=128)
parser.add_argument("--output", default="runs/plain-trl")
flags = parser.parse_args()

# An episode is a pure function of its options, so a prompt can be fetched now and graded later.
with GenericEnvClient(flags.url).sync() as env:
    starts = [env.reset(seed=seed, max_turns=1).observation for seed in range(flags.steps)]
dataset = Dataset.from_list([{"prompt": s["messages"], "options": s["options"]} for s in starts])


def reward(completions: list[Any], options: list[Any], **_: Any) -> list[float | None]:
    """None marks an episode that the server could not grade, and TRL leaves it out."""
    rewards = []
    with GenericEnvClient(flags.url).sync() as env:
        for completion, episode in zip(completions, options, strict=True):
            env.reset(**episode)
            rewards.append(env.step({"message": completion[0]["content"]}).reward)
    return rewards


on_gpu = torch.cuda.is_available()
config = GRPOConfig(
    flags.output,
    max_steps=flags.steps,
    learning_rate=1e-4,
    num_generations=4,
    per_device_train_batch_size=4,
    max_completion_length=flags.max_tokens,
    logging_steps=1,
    report_to="none",
    use_cpu=not on_gpu,
    bf16=on_gpu,
    activation_checkpointing=on_gpu,
    pad_to_multiple_of=None,
)
lora = LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear")
trainer = GRPOTrainer(flags.model, reward, config, train_dataset=dataset, peft_config=lora)
trainer.train()
trainer.save_model()
