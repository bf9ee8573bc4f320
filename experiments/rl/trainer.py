"""The training loop of a fine-tuning run: updates, validation, snapshots and checkpoints."""

import math
import time
from copy import deepcopy
from pathlib import Path
from typing import Any, cast

import torch

from refgame.agents.base import Agent
from refgame.agents.compatibility import find_incompatibility
from refgame.agents.llm.base import find_prompted_agents, reject_unused_chat_settings
from refgame.agents.serialization import OTHER_ROLE
from refgame.experiments.evaluation.tensorboard import log_example_rounds
from refgame.experiments.fingerprints import compute_finetune_fingerprint, serialize_finetune_settings
from refgame.experiments.metrics.language import LANGUAGE_SAMPLE_SIZE
from refgame.experiments.run_folder import RunFolder, require_same_fingerprint
from refgame.games import Game, InputError
from refgame.utils.io import read_torch_file, write_torch_file
from refgame.utils.progress import show_progress

from .finetune_setup import FinetuneSetup, load_role_agent
from .rewards import compute_word_cost
from .serialization import AlgorithmState, BestCheckpoint, Checkpoint, save_learners
from .settings import FinetuneSettings
from .validation import ValidationEvaluator

_EVALUATION_COUNT = 16  # per run; each evaluation also writes a checkpoint
_VALIDATION_EPISODES = LANGUAGE_SAMPLE_SIZE


class FinetuneTrainer:
    """Runs the `Success` algorithm, logs its metrics, and tracks the best checkpoint.

    Args:
        game: the game on which the run is finally evaluated.
        settings: the complete settings. `setup.settings` omits the agents and the corpus.
        setup: the initial agents and the training game.
        run_folder: receives the metrics, snapshots and checkpoints.
        device: where training and validation run.
    """

    def __init__(
        self, game: Game, settings: FinetuneSettings, setup: FinetuneSetup, run_folder: RunFolder, device: torch.device
    ) -> None:
        self.game = game
        self.settings = settings
        self.finetune_setup = setup
        self.run_folder = run_folder
        self.device = device
        validation_episode_count = settings.validation_episodes or _VALIDATION_EPISODES
        self.evaluator = ValidationEvaluator(setup, device, validation_episode_count, self._load_validator())
        agents_by_role: dict[str, list[Agent]] = {
            "speaker": [setup.speaker],
            "listener": [setup.listener, *setup.partners],
        }
        if self.evaluator.validator is not None:
            agents_by_role[OTHER_ROLE[settings.learner_roles[0]]].append(self.evaluator.validator)
        reject_unused_chat_settings(settings.chat, agents_by_role)
        prompted_agents = find_prompted_agents(*agents_by_role["speaker"], *agents_by_role["listener"])
        has_slow_partner = prompted_agents and not setup.has_language_model_learner
        has_chat_model = any(not agent.is_language_model for agent in prompted_agents)
        if (has_chat_model or has_slow_partner) and "episodes" not in settings.provided_keys:
            raise InputError(f"a language model would get requests for {settings.episodes:,} episodes: set episodes=")
        self.checkpoint_path = run_folder.path / "checkpoint.pt"
        self.fingerprint = compute_finetune_fingerprint(game, settings, setup.max_words, prompted_agents)
        self.best_checkpoint: BestCheckpoint = {"score": -1e9}  # never the initial agents

    def train_agents(self, checkpoint: Checkpoint | None) -> float:
        """Train from `checkpoint`, or from the initial agents if it is None.

        Return the throughput in episodes per second, excluding start-up and evaluation.
        """
        from .rllib.config import SuccessConfig  # deferred, because RLlib is slow to import

        algorithm = SuccessConfig.from_finetune_setup(self.finetune_setup, self.device).build_algo()
        try:
            if checkpoint:
                algorithm.set_checkpoint_state(checkpoint)
                self.best_checkpoint = checkpoint["best"]
                self.run_folder.restore_curves(checkpoint["curves"])
            else:
                self.run_folder.restore_curves({})
                self.evaluate_agents(algorithm.agents, 0, {})
                self.write_checkpoint(algorithm.get_checkpoint_state())
            return self._run_training_loop(algorithm)
        finally:
            algorithm.stop()

    def _run_training_loop(self, algorithm: Any) -> float:
        """Train `algorithm` until `settings.episodes`, and return the throughput in episodes per second."""
        settings = self.settings
        evaluation_interval = math.ceil(settings.episodes / _EVALUATION_COUNT)
        initial_episode_count = algorithm.episodes_played
        episode_count = initial_episode_count
        training_seconds = 0.0
        with show_progress("fine-tuning", settings.episodes - initial_episode_count) as advance_progress:
            while episode_count < settings.episodes:
                start_time = time.perf_counter()
                algorithm.train()
                training_seconds += time.perf_counter() - start_time
                previous_count = episode_count
                episode_count = algorithm.episodes_played
                advance_progress(episode_count - previous_count)

                if settings.snapshot_every and _is_due(settings.snapshot_every, previous_count, episode_count):
                    self.save_agents(algorithm.agents, self.run_folder.path / "snapshots" / str(episode_count))
                if _is_due(evaluation_interval, previous_count, episode_count) or episode_count >= settings.episodes:
                    self.evaluate_agents(algorithm.agents, episode_count, algorithm.training_metrics)
                    self.write_checkpoint(algorithm.get_checkpoint_state())
        return (episode_count - initial_episode_count) / training_seconds if training_seconds else 0.0

    def evaluate_agents(
        self, learners: dict[str, Agent], episode_count: int, training_metrics: dict[str, float]
    ) -> None:
        """Validate `learners`, log the result with `training_metrics` at `episode_count`, and update the best weights.

        The score of a checkpoint is its success with the validator.
        """
        validation_metrics = self.evaluator.compute_validation_metrics(learners)
        self.run_folder.log_metrics(training_metrics | validation_metrics, episode_count)
        example_episodes = self.evaluator.play_example_episodes(learners)
        log_example_rounds(self.run_folder, self.evaluator.game, example_episodes, episode_count)

        score = validation_metrics["success/validator"]
        if self.evaluator.validator is None:
            # Without the word cost, a late checkpoint with shorter messages would lose to any early gain in success.
            score -= compute_word_cost(score, self.settings) * validation_metrics["language/words"]
        if episode_count and (score >= self.best_checkpoint["score"] or self.settings.keep == "last"):
            weights = {module_id: deepcopy(agent.state_dict()) for module_id, agent in learners.items()}
            self.best_checkpoint = {"score": score, "episodes": episode_count, "weights": weights}

    def select_checkpoint(self) -> BestCheckpoint:
        """Return the best checkpoint, or an empty one at 0 episodes if the initial agents were better.

        The comparison sums the success with the validator and with the partner. The validator alone would favour the
        initial speaker, because `l1` is the Bayesian inversion of that speaker.
        """
        partner_name = "listener" if "listener" in self.settings.learner_roles else "partner1"
        curves = [self.run_folder.metric_curves[f"success/{name}"] for name in ("validator", partner_name)]
        success_gain = sum(curve[self.best_checkpoint["episodes"]] - curve[0] for curve in curves)
        if success_gain >= 0 or self.settings.keep == "last":
            return self.best_checkpoint
        return {"episodes": 0, "weights": {}}

    def save_agents(self, learners: dict[str, Agent], output_directory: Path) -> None:
        """Save `learners` to `output_directory`, with the run's command and fingerprint in their origin."""
        origin = {"command": self.run_folder.settings.get("command"), "tuning": self.fingerprint}
        save_learners(learners, output_directory, self.finetune_setup, origin)

    def write_checkpoint(self, algorithm_state: AlgorithmState) -> None:
        """Write `algorithm_state` to `checkpoint.pt`, with the fingerprint, the best weights and the logged metrics."""
        self.run_folder.summary_writer.flush()
        checkpoint: Checkpoint = {
            **algorithm_state,
            "identity": self.fingerprint,
            "best": self.best_checkpoint,
            "curves": self.run_folder.metric_curves,
        }
        write_torch_file(self.checkpoint_path, dict(checkpoint))

    def read_checkpoint(self) -> Checkpoint | None:
        """Return the checkpoint after checking its fingerprint, or None if the run stopped before writing one."""
        if not self.checkpoint_path.is_file():
            paths = self.run_folder.path.iterdir()
            if any(path.suffix in (".safetensors", ".jsonl") or path.is_dir() for path in paths):
                raise InputError(f"resume=true, but {self.run_folder.path} holds no checkpoint of a finetune run")
            return None
        checkpoint = cast(Checkpoint, read_torch_file(self.checkpoint_path))
        # A setting that the checkpoint lacks had its default value.
        stored_fingerprint = serialize_finetune_settings(FinetuneSettings()) | checkpoint["identity"]
        stored_fingerprint["episodes"] = self.settings.episodes  # a resumed run may change its length
        require_same_fingerprint(stored_fingerprint, self.fingerprint)
        return checkpoint

    def _load_validator(self) -> Agent | None:
        """Return `settings.validator`, or else the game's default if it is compatible with the learner.

        If the result is None, the training pair's success selects the checkpoint.
        """
        if not self.settings.pretrained:
            return None
        learner_role = self.settings.learner_roles[0]
        validator_spec = self.settings.validator or self.game.kit.validators.get(learner_role)
        if validator_spec is None:
            return None
        validator = load_role_agent(validator_spec, OTHER_ROLE[learner_role], self.game, self.settings)
        initial_learner = getattr(self.finetune_setup, learner_role)
        if not self.settings.validator and find_incompatibility(validator, self.game, partner=initial_learner):
            return None
        return validator


def _is_due(interval: int, previous_count: int, current_count: int) -> bool:
    """Return whether a multiple of `interval` is greater than `previous_count` and at most `current_count`."""
    return current_count // interval > previous_count // interval
