"""The settings of `finetune`. A game's `Kit` can override their defaults."""

from dataclasses import dataclass
from typing import Any, Self

from refgame.agents.llm.settings import CHAT_SETTING_SPECS, is_language_model
from refgame.experiments.settings import RaySettings, make_corpus_setting, make_noise_setting
from refgame.games.kit import Kit
from refgame.utils.config import get_setting_specs, make_setting_field
from refgame.utils.errors import InputError, require_choice

# For `pretrained=false`. There is no word cost, because the speaker could collapse to empty messages before the
# listener has learned any word.
_FROM_SCRATCH_DEFAULTS = {"learn": "both", "kl": 0.0, "rehearsal": 0.0, "word_cost": 0.0, "entropy": 0.01, "lr": 0.005}
_DEFAULTS_BY_ALGORITHM: dict[str, dict[str, Any]] = {
    "ppo": {},
    "reinforce": {"minibatches": 1},
    "gumbel": {"reward": "likelihood", "kl": 0.0, "entropy": 0.0, "samples": 1},
}
# For a learner that is `hf:MODEL`. They replace the game's, since an episode takes thousands of times as long.
_LANGUAGE_MODEL_DEFAULTS = {
    "episodes": 3200,
    "contexts": 4,
    "samples": 8,
    "minibatches": 1,
    "lr": 0.0005,
    "validation_episodes": 100,
}
_REWARD_TYPES = ("expected", "success", "likelihood", "naming")
_COEFFICIENT_BOUNDS = (0, 1000)

# Values for `unused_when`: the end of the error message "KEY has no effect …", and the predicate.
_IF_FROM_SCRATCH = {"with pretrained=false": lambda settings: not settings.pretrained}
_IF_PRETRAINED = {"unless pretrained=false": lambda settings: settings.pretrained}
_IF_SPEAKER_ONLY = {
    "with learn=speaker, whose listeners are partners=[...]": lambda settings: settings.learn == "speaker"
}
_IF_LISTENER_ONLY = {"with learn=listener, whose partner is speaker=": lambda settings: settings.learn == "listener"}
_IF_NOT_GUMBEL = {"unless algorithm=gumbel": lambda settings: settings.algorithm != "gumbel"}


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings(RaySettings):
    """The settings of `task=finetune`. Each field's name is its command-line key, and is stored in checkpoints."""

    task_name = "finetune"
    learn: str = make_setting_field("speaker", "the role to train", choices=("speaker", "listener", "both"))
    speaker: Any = make_setting_field(None, "the initial speaker", effective_default="s0", unused_when=_IF_FROM_SCRATCH)
    listener: Any = make_setting_field(
        None, "the initial listener", effective_default="l0", unused_when=_IF_FROM_SCRATCH | _IF_SPEAKER_ONLY
    )
    partners: list[str] | None = make_setting_field(
        None,
        "the frozen listeners that reward the speaker",
        effective_default="depends on the game",
        unused_when=_IF_FROM_SCRATCH | _IF_LISTENER_ONLY,
    )
    validator: Any = make_setting_field(
        None,
        "the held-out partner that selects the checkpoint",
        effective_default="depends on the game",
        unused_when=_IF_FROM_SCRATCH,
    )
    validation_episodes: int | None = make_setting_field(
        None, "rounds in each evaluation during training", effective_default=3000, bounds=(1,)
    )
    chat: Any = make_setting_field(None, "", group=CHAT_SETTING_SPECS)
    episodes: int = make_setting_field(400_000, "number of training episodes", bounds=(1,))
    algorithm: str = make_setting_field("ppo", "the training algorithm", choices=tuple(_DEFAULTS_BY_ALGORITHM))
    temperature: float = make_setting_field(
        1.0, "Gumbel-Softmax temperature", bounds=(0.01, 100), unused_when=_IF_NOT_GUMBEL
    )
    straight_through: bool = make_setting_field(
        False, "one-hot words in the forward pass, soft gradients in the backward pass", unused_when=_IF_NOT_GUMBEL
    )
    reward: str = make_setting_field(
        "expected",
        "the target's probability, 1 if it is chosen, its log probability, or that among all objects",
        choices=_REWARD_TYPES,
    )
    reward_function: Any = make_setting_field(None, "the import path of a function from an episode to its reward")
    impatient: bool = make_setting_field(False, "average the reward over the listener's guesses after each word")
    noise: float = make_noise_setting()
    kl: float = make_setting_field(
        0.01,
        "weight of the KL penalty from the initial speaker",
        bounds=_COEFFICIENT_BOUNDS,
        unused_when=_IF_FROM_SCRATCH | _IF_LISTENER_ONLY,
    )
    word_cost: float = make_setting_field(
        0.001, "reward penalty per word", bounds=_COEFFICIENT_BOUNDS, unused_when=_IF_LISTENER_ONLY
    )
    word_cost_power: float = make_setting_field(
        0.0,
        "word_cost is multiplied by the success rate to this power",
        bounds=_COEFFICIENT_BOUNDS,
        unused_when=_IF_LISTENER_ONLY | {"with word_cost=0": lambda settings: not settings.word_cost},
    )
    variety: float = make_setting_field(
        0.0, "weight of a bonus for using all words equally", bounds=_COEFFICIENT_BOUNDS, unused_when=_IF_LISTENER_ONLY
    )
    entropy: float = make_setting_field(
        0.0, "weight of the entropy bonus", bounds=_COEFFICIENT_BOUNDS, unused_when=_IF_LISTENER_ONLY
    )
    rehearsal: float = make_setting_field(
        0.0,
        "weight of the listener's supervised loss on human messages",
        bounds=_COEFFICIENT_BOUNDS,
        unused_when=_IF_FROM_SCRATCH | _IF_SPEAKER_ONLY,
    )
    corpus: Any = make_corpus_setting(
        unused_when=_IF_FROM_SCRATCH | _IF_SPEAKER_ONLY | {"with rehearsal=0": lambda settings: not settings.rehearsal}
    )
    lr: float = make_setting_field(
        0.006, "the initial learning rate, which decays linearly to a tenth", bounds=_COEFFICIENT_BOUNDS
    )
    weight_decay: float | None = make_setting_field(
        None,
        "as in AdamW",
        effective_default="0, except for game=objects with pretrained=false",
        bounds=_COEFFICIENT_BOUNDS,
    )
    pretrained: bool = make_setting_field(True, "false: train both agents from scratch, so that a language emerges")
    vocab_size: int = make_setting_field(
        32,
        "number of words in the emergent language",
        bounds=(2, 10_000),
        unused_when=_IF_PRETRAINED,
    )
    network: str | None = make_setting_field(
        None,
        "the untrained agents of game=objects",
        effective_default="linear",
        choices=("linear", "recurrent"),
        unused_when=_IF_PRETRAINED,
    )
    population: int = make_setting_field(1, "number of speakers, and of listeners, paired at random", bounds=(1, 32))
    replace_every: int | None = make_setting_field(
        None, "episodes between replacements of the oldest agent by a new one", bounds=(1,)
    )
    replace: str = make_setting_field(
        "listener",
        "the role to replace",
        choices=("listener", "speaker", "both"),
        unused_when={"without replace_every=N": lambda settings: not settings.replace_every},
    )
    num_learners: int = make_setting_field(
        0, "Ray workers that share each gradient step; 0 is this process", bounds=(0,)
    )
    keep: str = make_setting_field(
        "best", "the checkpoint to save", choices=("best", "last"), effective_default="best; last with replace_every"
    )
    snapshot_every: int | None = make_setting_field(None, "episodes between saves under snapshots/", bounds=(1,))
    blur: float = make_setting_field(
        0.0, "mix each candidate of a trained speaker with up to this fraction of another", bounds=(0, 1)
    )
    samples: int = make_setting_field(4, "messages sampled per context, for a leave-one-out baseline", bounds=(1,))
    contexts: int = make_setting_field(512, "contexts per pair in each rollout batch", bounds=(1,))
    minibatches: int = make_setting_field(2, "gradient steps per epoch over a rollout batch", bounds=(1,))
    num_epochs: int = make_setting_field(1, "epochs per rollout batch", bounds=(1,))
    clip: float = make_setting_field(0.2, "PPO's clip range for the probability ratio", bounds=(0, 1))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.algorithm == "reinforce" and self.minibatches * self.num_epochs > 1:
            raise InputError(
                f"algorithm=reinforce takes one step a batch, but minibatches={self.minibatches} and "
                f"num_epochs={self.num_epochs}: for more steps, use algorithm=ppo"
            )
        if self.replace_every:
            episodes_per_step = self.contexts * self.samples * self.population
            if self.replace_every < episodes_per_step:
                raise InputError(
                    f"replace_every={self.replace_every} is less than one training step, {episodes_per_step:,} episodes"
                )
        require_choice("reward", self.reward, _REWARD_TYPES)
        if self.algorithm == "gumbel" and (self.learn == "listener" or self.reward == "success"):
            raise InputError(
                "algorithm=gumbel needs learn=speaker or learn=both, and a differentiable reward (not success); "
                f"got learn={self.learn} and reward={self.reward}"
            )
        if self.impatient and self.reward not in ("likelihood", "naming"):
            raise InputError(f"impatient=true needs reward=likelihood or reward=naming; got reward={self.reward}")
        if self.population > 1 and self.learn != "both":
            raise InputError(f"population needs learn=both, or pretrained=false; got learn={self.learn}")
        if self.replace_every and self.learn not in ("both", self.replace):
            raise InputError(f"replace={self.replace} names an agent that does not learn, with learn={self.learn}")
        if not self.pretrained and self.learn != "both":
            raise InputError(f"pretrained=false needs learn=both: with learn={self.learn} one agent stays untrained")

    @classmethod
    def from_game_defaults(cls, kit: Kit, **overrides: Any) -> Self:
        """Return settings with `overrides` applied to the defaults of the algorithm and of the game's `kit`."""

        def resolve_setting(key: str) -> Any:
            return get_setting_specs(cls)[key].parse_value(overrides.get(key, getattr(cls, key)))

        is_pretrained = resolve_setting("pretrained")
        learn = resolve_setting("learn")
        algorithm = resolve_setting("algorithm")
        population_size = resolve_setting("population")

        algorithm_defaults = _DEFAULTS_BY_ALGORITHM[algorithm]
        learner_roles = ["speaker", "listener"] if learn == "both" else [learn]
        if any(is_language_model(overrides.get(role), role) for role in learner_roles):
            defaults = {**_LANGUAGE_MODEL_DEFAULTS, **algorithm_defaults}
        elif is_pretrained:
            defaults = {**kit.learning.get(learn, {}), **algorithm_defaults}
        else:
            defaults = {**_FROM_SCRATCH_DEFAULTS, **algorithm_defaults, **kit.inventing.get(algorithm, {})}
            defaults |= kit.inventing.get(f"{algorithm} {resolve_setting('network')}", {})
        if overrides.get("replace_every"):
            defaults["keep"] = "last"  # the best checkpoint might precede every replacement
        episodes_per_agent = defaults.get("episodes", cls.episodes)
        defaults["episodes"] = episodes_per_agent * population_size
        return cls(**defaults | overrides)

    @property
    def agent_specs(self) -> list[Any]:
        """The values of all settings that specify an agent."""
        return [self.speaker, self.listener, self.validator, *(self.partners or [])]

    @property
    def learner_roles(self) -> list[str]:
        """The roles that are trained."""
        return ["speaker", "listener"] if self.learn == "both" else [self.learn]

    @property
    def is_env_reward_sufficient(self) -> bool:
        """Whether only the speaker is trained, and its loss needs no output of the listeners except the reward."""
        return self.learn == "speaker" and self.algorithm != "gumbel" and self.reward != "naming" and not self.impatient
