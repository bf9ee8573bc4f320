"""Reinforcement learning from communicative success. The entry point is `finetune`."""
