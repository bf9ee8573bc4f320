"""The settings of `task=train`."""

from dataclasses import dataclass
from typing import Any, Self

from refgame.agents.llm.settings import CHAT_SETTING_SPECS
from refgame.experiments.settings import DeviceSettings, make_corpus_setting
from refgame.games.kit import Kit
from refgame.utils.config import make_setting_field, reject_unused_setting

# Each is passed to the recipes that have a parameter of its name. Setting one for any other recipe is an error.
MODEL_SPECIFIC_SETTINGS = ("corpus", "epochs", "lr", "batch_size", "keep", "chat", "recipe", "photos", "encoder")


@dataclass(frozen=True)
class TrainingOverrides:
    """The hyperparameters that the user has set. A recipe with a parameter `overrides` gets them all in this form."""

    epochs: int | None = None
    lr: float | None = None
    batch_size: int | None = None
    keep: str | None = None

    def reject_best_epoch(self) -> None:
        """Raise `InputError` for `keep=best`. A recipe calls this if it selects no epoch on dev."""
        if self.keep == "best":
            reject_unused_setting("keep=best", "on this model, which always keeps its last epoch")


NO_OVERRIDES = TrainingOverrides()


def make_recipe_setting() -> Any:
    """Return the dataclass field of `recipe=`, which `task=train` and `task=reproduce` share."""
    return make_setting_field("ours", "the training recipe: ours, or the papers'", choices=("ours", "paper"))


@dataclass(frozen=True, kw_only=True)
class TrainSettings(DeviceSettings):
    """The settings of `task=train`."""

    task_name = "train"
    model: str = make_setting_field(
        "l0", "l0, s0, another model name, hf:MODEL, or the import path of a Speaker or Listener"
    )
    corpus: Any = make_corpus_setting()
    epochs: int | None = make_setting_field(
        None, "passes over the corpus", effective_default="depends on the model", bounds=(1,)
    )
    lr: float | None = make_setting_field(
        None, "the peak learning rate", effective_default="depends on the model", bounds=(1e-9, 1000)
    )
    batch_size: int | None = make_setting_field(
        None, "rounds in each gradient step", effective_default="depends on the model", bounds=(1,)
    )
    keep: str | None = make_setting_field(
        None,
        "the epoch to save",
        effective_default="best on dev; last for ensembles and judges",
        choices=("best", "last"),
    )
    chat: Any = make_setting_field(None, "", group=CHAT_SETTING_SPECS)
    recipe: str = make_recipe_setting()
    photos: Any = make_setting_field(None, "a directory of training photos, by concept")
    encoder: str | None = make_setting_field(
        None,
        "the Hugging Face model that encodes the photos",
        effective_default="the album's",
        unused_when={"unless a model trains on photos=FOLDER": lambda settings: not settings.photos},
    )

    @classmethod
    def from_game_defaults(cls, kit: Kit, **overrides: Any) -> Self:
        """Return the settings in `overrides`, with the default `model` of `kit`."""
        overrides.setdefault("model", kit.usual_model)
        return cls(**overrides)
