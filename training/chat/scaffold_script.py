"""LoRA SFT with plain TRL. Edit it freely: `sparring smoke` needs only its two flags."""

from argparse import ArgumentParser
from pathlib import Path

import torch
import yaml
from datasets import Dataset
from peft import LoraConfig
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from sparring.client.policies.local import load_model
from sparring.training.chat.dataset import load_chat_data
from sparring.training.chat.tokens import ChatEncoder


def main() -> None:
    here = Path(__file__).parent
    config = yaml.safe_load((here / "config.yaml").read_text(encoding="utf-8-sig"))
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=config["steps"])
    parser.add_argument("--output", type=Path, default=here / config["output"])
    flags = parser.parse_args()
    if (flags.output / "adapter_config.json").exists():
        parser.error(f"{flags.output} already holds an adapter: choose another with --output")

    model, tokenizer = load_model(config["model"], four_bit=config["load_in_4bit"])
    # Each example has `input_ids`, and `labels` that are -100 outside the assistant's replies.
    data = load_chat_data(
        here / config["data"], ChatEncoder(tokenizer), config["max_length"], config["held_out"]
    )
    arguments = SFTConfig(
        output_dir=str(flags.output),
        max_steps=flags.steps or -1,
        # YAML reads 1e-4 as text.
        learning_rate=float(config["learning_rate"]),
        max_length=None,
        use_cpu=model.device.type == "cpu",
        bf16=model.dtype == torch.bfloat16,
        fp16=model.dtype == torch.float16,
        activation_checkpointing=model.device.type != "cpu",
        **config["trainer"],
    )
    trainer = SFTTrainer(
        model,
        arguments,
        train_dataset=Dataset.from_list(data.training),
        eval_dataset=Dataset.from_list(data.held_out) if data.held_out else None,
        processing_class=tokenizer,
        peft_config=LoraConfig(task_type="CAUSAL_LM", **config["lora"]),
    )
    trainer.train()
    if data.held_out:
        trainer.evaluate()
    trainer.save_model()
    trainer.save_state()


if __name__ == "__main__":
    main()
