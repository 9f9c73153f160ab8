"""SFT and GRPO, and what they work on: rollouts, trajectories and adapters."""
