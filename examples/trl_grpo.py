"""Train a speaker with TRL's GRPOTrainer: python examples/trl_grpo.py MODEL OUTPUT_DIRECTORY [STEPS]

It needs `pip install trl peft`. The result is an agent:
python run.py game=objects speaker=hf:OUTPUT_DIRECTORY listener=l0
"""

import sys

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

from refgame.envs import PromptedGame


def train_speaker(model: str, output_directory: str, step_count: int = 100) -> GRPOTrainer:
    """Train `model` on its success with `l0`, and save it in `output_directory`."""
    game = PromptedGame("objects", "speaker", partner="l0", is_training=True, reward="expected")

    def compute_rewards(completions: list, episode: list[int], **other_columns: object) -> list[float]:
        return game.score_completions(completions, episode)

    config = GRPOConfig(
        output_directory,
        max_steps=step_count,
        learning_rate=5e-4,
        per_device_train_batch_size=32,
        num_generations=8,
        max_completion_length=10,
        save_strategy="no",
        use_cpu=not torch.cuda.is_available(),
        bf16=False,
    )
    dataset = Dataset.from_list(game.get_prompts(range(4 * step_count)))
    trainer = GRPOTrainer(model, compute_rewards, config, dataset, peft_config=LoraConfig(task_type="CAUSAL_LM"))
    trainer.train()
    trainer.model.merge_and_unload().save_pretrained(output_directory)
    trainer.processing_class.save_pretrained(output_directory)
    return trainer


if __name__ == "__main__":
    train_speaker(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
