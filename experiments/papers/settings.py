"""The settings of `task=reproduce` and `task=compare`."""

from dataclasses import dataclass
from typing import Any

from refgame.experiments.settings import DeviceSettings, RaySettings, make_corpus_setting
from refgame.experiments.supervised.settings import make_recipe_setting
from refgame.utils.config import make_setting_field


@dataclass(frozen=True, kw_only=True)
class ReproduceSettings(DeviceSettings):
    """The settings of `task=reproduce`."""

    task_name = "reproduce"
    split: str | None = make_setting_field(
        None,
        "the split to evaluate on",
        effective_default="as in the papers",
        choices=("dev", "test"),
        unused_when={"with regions=FILE, all of whose rows are used": lambda settings: bool(settings.regions)},
    )
    recipe: str = make_recipe_setting()
    regions: str | None = make_setting_field(None, "a table of pictures, boxes and expressions, for a pilot study")
    photos: str | None = make_setting_field(
        None,
        "the directory of the pictures in regions=",
        effective_default="the table's",
        unused_when={"without regions=FILE": lambda settings: not settings.regions},
    )


def _make_model_setting(key: str, help: str, minimum: float) -> Any:
    """Return the dataclass field of a hyperparameter for `model=`."""
    unused_when = {"without model=": lambda settings: settings.model is None}
    return make_setting_field(
        None, help, effective_default="as in that task", bounds=(minimum,), key=key, unused_when=unused_when
    )


@dataclass(frozen=True, kw_only=True)
class CompareSettings(RaySettings):
    """The settings of `task=compare`."""

    task_name = "compare"
    seeds: int = make_setting_field(3, "the number of seeds", bounds=(1, 100))
    model: str | None = make_setting_field(
        None, "the import path of a Speaker or Listener, or hf:MODEL, to train", effective_default="s0 and l0"
    )
    train_epochs: int | None = _make_model_setting("train.epochs", "epochs of supervised training of model=", 1)
    train_lr: float | None = _make_model_setting("train.lr", "the learning rate in that training", 1e-9)
    train_batch_size: int | None = _make_model_setting("train.batch_size", "the batch size in that training", 1)
    finetune_lr: float | None = _make_model_setting("finetune.lr", "the speaker's learning rate in fine-tuning", 0)
    corpus: Any = make_corpus_setting()
    shares: list[float] = make_setting_field(
        (0.05, 0.25, 1.0), "fractions of the corpus to train on", bounds=(0.005, 1)
    )
    episodes: int | None = make_setting_field(
        None, "episodes of each fine-tuning run", effective_default="as in finetune", bounds=(1,)
    )
