"""The prompt that presents a round to a chat model."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from refgame.games import Game, InputError
from refgame.games.datasets.readers import read_text
from refgame.games.rounds import Turn
from refgame.utils.images import to_data_url

ContentPart = dict[str, Any]  # the protocol's element of a message's `content`: a text or an image
MAX_IMAGE_SIDE_PIXELS = 512
_FIELD_PATTERN = re.compile(r"\{(candidates|history|message|target)\}")
# By role and field, the line that is appended to a user's prompt that lacks the field.
_FIELD_LINES = {
    "speaker": {"candidates": "{candidates}", "history": "{history}", "target": "Describe number {target}."},
    "listener": {"candidates": "{candidates}", "history": "{history}", "message": 'The speaker wrote: "{message}"'},
}


def build_default_prompt(role: str, game: Game) -> str:
    """Return the prompt template for `role` in `game`.

    The text is part of the cache key and of a run's fingerprint, so any edit invalidates both.
    """
    nouns = f"{game.kit.noun}s"
    hint = f" {game.kit.chat_hint}" if game.kit.chat_hint else ""
    if role == "listener":
        return (
            f"You are the listener in a reference game. A speaker has described one of these {nouns}.{hint}\n"
            '{candidates}\n{history}\nThe speaker wrote: "{message}"\nWhich one is meant? Reply with its number alone.'
        )
    length_instruction = f"in at most {game.word_limit} words" if game.word_limit else "briefly"
    return (
        f"You are the speaker in a reference game. A listener sees these {nouns} in another order, with no numbers."
        f"{hint}\n"
        f"{{candidates}}\n{{history}}\nDescribe number {{target}} {length_instruction}{game.kit.speakers_hint}, "
        "so that the listener can pick it out. Quote no number, position, code or file name. "
        "Reply with the description alone."
    )


def load_user_prompt(role: str, prompt: str) -> str:
    """Return the template in `prompt`, a file path or the text itself, with `role`'s missing fields appended."""
    can_be_path = "\n" not in prompt and len(prompt) < 250
    path = Path(prompt).expanduser() if can_be_path else None
    if path is not None and path.is_file():
        prompt = re.sub(r"\r\n?", "\n", read_text(path))
    elif re.fullmatch(r"\S+|.*\.(txt|md)", prompt):  # one word or a file name is probably a mistyped path
        raise InputError(f"chat.prompt={prompt} is not a file")
    used_fields = set(_FIELD_PATTERN.findall(prompt))
    if unsupported_fields := used_fields - _FIELD_LINES[role].keys():
        field = min(unsupported_fields)
        raise InputError(
            f"the {role}'s prompt cannot have {{{field}}}: set chat.speaker.prompt and chat.listener.prompt"
        )
    missing_lines = [line for field, line in _FIELD_LINES[role].items() if field not in used_fields]
    return "\n".join([prompt.strip(), *missing_lines])


def render_prompt(
    prompt: str, candidates: Sequence[str | ContentPart], fields: Mapping[str, str]
) -> str | list[ContentPart]:
    """Return a chat message's `content`: the template `prompt`, filled with `candidates` and the other `fields`.

    Without images it is one string, since some servers accept nothing else.
    """
    segments: list[str | ContentPart] = []
    for index, text in enumerate(_FIELD_PATTERN.split(prompt)):
        if index % 2 == 0:  # literal text alternates with field names
            segments.append(text)
        elif text == "candidates":
            segments += _format_candidate_list(candidates)
        else:
            segments.append(fields[text])
    content = _merge_text_segments(segments)
    return content[0]["text"] if len(content) == 1 else content


def _merge_text_segments(segments: Sequence[str | ContentPart]) -> list[ContentPart]:
    """Return `segments` as content parts, with consecutive strings concatenated and empty ones dropped."""
    content: list[ContentPart] = []
    for segment in segments:
        if not isinstance(segment, str):
            content.append(segment)
        elif content and "text" in content[-1]:
            content[-1]["text"] += segment
        elif segment:
            content.append({"type": "text", "text": segment})
    return content


def _format_candidate_list(candidates: Sequence[str | ContentPart]) -> list[str | ContentPart]:
    """Return segments that list `candidates` one on each line, numbered from 1."""
    segments: list[str | ContentPart] = []
    for number, candidate in enumerate(candidates, 1):
        segments += [f"{number}: ", candidate, "\n"]
    return segments[:-1]


def render_candidate(game: Game, name: str, as_pictures: bool | None) -> str | Image.Image:
    """Return the candidate `name` as a text or an image. If `as_pictures` is None, `game` decides."""
    agent_input = game.renderer.get_agent_input(name)
    if not isinstance(agent_input, str):
        if as_pictures is False:
            raise InputError(
                f"game={game.name} has no text for its candidates: "
                "use a model that takes pictures, and omit chat.as_pictures=false"
            )
        return agent_input
    prefers_picture = game.prefers_pictures if as_pictures is None else as_pictures
    picture = game.picture(name) if prefers_picture else None
    if as_pictures and picture is None:
        raise InputError(f"chat.as_pictures=true: game={game.name} has no picture of {name!r}")
    return agent_input if picture is None else picture


def encode_image(image: Image.Image) -> ContentPart:
    """Return `image` as a content part with a data URL."""
    return {"type": "image_url", "image_url": {"url": to_data_url(image, MAX_IMAGE_SIDE_PIXELS)}}


def format_history(game: Game, history: Sequence[Turn], names: Sequence[str]) -> str:
    """Return one sentence for each turn of `history`, or an empty string if there is none.

    `names` are the current round's candidates. The text refers to them only by their numbers.
    """

    def format_candidate(name: str) -> str:
        return f"number {names.index(name) + 1}" if name in names else "one that is not shown now"

    lines = []
    for turn in history:
        message = game.renderer.to_natural_language(turn.message)
        outcome = "found it" if turn.choice == turn.target else f"picked {format_candidate(turn.choice)}"
        lines.append(f'The speaker wrote "{message}" for {format_candidate(turn.target)}, and the listener {outcome}.')
    return "\n".join(["Earlier in this game, with the numbers as they are now:", *lines]) if lines else ""
