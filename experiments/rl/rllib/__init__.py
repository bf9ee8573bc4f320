"""The RLlib integration: an algorithm with its config, batched env runner and learner, and agents as RLModules."""
