"""Chat JSONL: collecting it, checking it, and fine-tuning or evaluating on it."""
