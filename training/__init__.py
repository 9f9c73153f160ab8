"""Evaluation, SFT, GRPO and reports, with a Sparring URL as the environment."""
