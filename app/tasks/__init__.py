"""The command-line tasks. Each module has a `run_task(runner)`, which calls the library and reports the results."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from refgame.app.study.settings import StudySettings
from refgame.experiments.estimation.settings import FitSettings
from refgame.experiments.evaluation.settings import CrossplaySettings, PlaySettings
from refgame.experiments.papers.settings import CompareSettings, ReproduceSettings
from refgame.experiments.rl.settings import FinetuneSettings
from refgame.experiments.settings import BaseTaskSettings
from refgame.experiments.supervised.settings import TrainSettings

if TYPE_CHECKING:
    from refgame.app.run import TaskRunner


class TaskSpec(NamedTuple):
    """A task's line in `--help`, and the dataclass that declares its settings."""

    help: str
    settings_class: type[BaseTaskSettings]


TASKS = {
    "play": TaskSpec("evaluate one speaker with one listener", PlaySettings),
    "crossplay": TaskSpec("evaluate every speaker with every listener, on the same rounds", CrossplaySettings),
    "fit": TaskSpec("fit RSA's alpha and cost to human messages or choices", FitSettings),
    "train": TaskSpec("train a model with supervised learning", TrainSettings),
    "reproduce": TaskSpec("reproduce the papers' tables", ReproduceSettings),
    "finetune": TaskSpec("fine-tune on communicative success, with RLlib", FinetuneSettings),
    "compare": TaskSpec("compare supervised and fine-tuned speakers over seeds", CompareSettings),
    "serve": TaskSpec("serve a web study in which participants play with an agent", StudySettings),
}


def import_task_function(task_name: str) -> Callable[[TaskRunner], None]:
    """Import and return the `run_task` of `task_name`, a key of `TASKS`.

    The imports are deferred so that `--help` does not load PyTorch, and playing does not load Ray or Gymnasium.
    """
    match task_name:
        case "play":
            from .play import run_task
        case "crossplay":
            from .crossplay import run_task
        case "fit":
            from .fit import run_task
        case "train":
            from .train import run_task
        case "reproduce":
            from .reproduce import run_task
        case "finetune":
            from .finetune import run_task
        case "compare":
            from .compare import run_task
        case "serve":
            from .serve import run_task
        case _:
            raise ValueError(f"import_task_function has no case for task_name={task_name!r}")
    return run_task
