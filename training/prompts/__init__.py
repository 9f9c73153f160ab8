"""Prompt tuning: an optimiser writes system prompts, and a frozen agent plays under them."""
