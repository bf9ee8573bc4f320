"""A report's wording for judges: their definition and their labels."""

from collections.abc import Collection

from refgame.agents.independence import find_dependent_judges
from refgame.experiments.evaluation.plan import EvaluationPlan

from .layout import join_names

JUDGE_DEFINITION = "Judges are listeners that share no training data with the speaker."


def find_name_collisions(plan: EvaluationPlan) -> list[str]:
    """Return the names in `plan` that belong both to a judge and to a different model among the listeners."""
    return [
        name
        for name, judge in plan.judges.items()
        if name in plan.listeners and not find_dependent_judges({name: judge}, [plan.listeners[name]])
    ]


def describe_name_collisions(colliding_names: Collection[str], role: str) -> list[str]:
    """Return a sentence for each of `colliding_names`, which name both a judge and a different agent in `role`."""
    return [
        f"The judge {name} and the {role} {name} are two different models that share a name."
        for name in colliding_names
    ]


def format_judge_label(name: str, colliding_names: Collection[str], role: str) -> str:
    """Return the label of the judge `name`, distinguished from the agent in `role` if it is in `colliding_names`."""
    return f"judge: {name} (not the {role})" if name in colliding_names else f"judge: {name}"


def format_judge_clause(judge_names: Collection[str]) -> str:
    """Return the subject and verb of a sentence that gives the lowest score of `judge_names`.

    >>> format_judge_clause(["siglip"])
    'The independent judge siglip understands'
    """
    if len(judge_names) > 1:
        return "Independent judges understand"
    return f"The independent judge {join_names(list(judge_names))} understands"
