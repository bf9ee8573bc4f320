"""Evaluate a model with Inspect: inspect eval examples/inspect_task.py --model PROVIDER/MODEL -T role=listener

It needs `pip install inspect-ai`.
"""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, ContentImage, ContentText
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer, stderr
from inspect_ai.solver import TaskState, generate

from refgame.envs import PromptedGame


@task
def reference_game(game: str = "colors", role: str = "speaker", episodes: int = 100) -> Task:
    """The model plays `role` with `l0` or `s0`, on the rounds that refgame's own `play` samples."""
    prompted_game = PromptedGame(game, role)

    @scorer(metrics=[mean(), stderr()])
    def success() -> Scorer:
        async def score_answer(state: TaskState, target: Target) -> Score:
            answer = state.output.completion
            [reward] = prompted_game.score_completions([answer], [state.metadata["episode"]])
            return Score(value=reward, answer=answer)

        return score_answer

    samples = [
        Sample([convert_message(row["prompt"][0])], target=row["target"], metadata={"episode": row["episode"]})
        for row in prompted_game.get_prompts(range(episodes))
    ]
    return Task(samples, solver=generate(), scorer=success())


def convert_message(message: dict) -> ChatMessageUser:
    """Return a chat `message` of texts and pictures in Inspect's classes."""
    if isinstance(message["content"], str):
        return ChatMessageUser(content=message["content"])
    parts = [
        ContentText(text=part["text"]) if "text" in part else ContentImage(image=part["image_url"]["url"])
        for part in message["content"]
    ]
    return ChatMessageUser(content=parts)
