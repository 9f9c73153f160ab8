"""SFT and GRPO, and what they work on: trajectories, task samplers and adapters."""
