"""GRPO with TRL's own tool loop. The model's chat template must have tool calls."""

from argparse import ArgumentParser

import torch
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer

from sparring.client.integrations.trl import environment_factory

parser = ArgumentParser(description=__doc__)
parser.add_argument("url", help="A server, such as http://127.0.0.1:7860")
parser.add_argument("game")
parser.add_argument("--model", default="Qwen/Qwen3-0.6B")
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--max-tokens", type=int, default=1024, help="For a whole episode")
parser.add_argument("--output", default="runs/trl-tools")
flags = parser.parse_args()

on_gpu = torch.cuda.is_available()
config = GRPOConfig(
    flags.output,
    max_steps=flags.steps,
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

game = environment_factory(flags.url, flags.game)
trainer = GRPOTrainer(
    flags.model, args=config, train_dataset=game.dataset(flags.steps), environment_factory=game
)
trainer.train()
