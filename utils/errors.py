"""`InputError`, the validators that raise it, and the upper limits on input sizes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

MAX_CANDIDATES = 64  # per round
MAX_CONDITIONS = 100  # per table of rounds
MAX_MODEL_WORDS = 100  # the highest `max_words`
MAX_MESSAGE_CHARACTERS = 2_000
MAX_OBJECTS = 1_000_000  # attribute combinations of `game=objects`
MAX_PHOTO_PIXELS = 80_000_000
MAX_REPETITIONS = 1_000
MAX_RSA_DEPTH = 100
MAX_RSA_ALTERNATIVES = 20_000
_NO_MAXIMUM = 1e18  # finite, so that infinity is out of range
_USER_CODE_NOTE_PREFIX = "It was raised in"


class InputError(ValueError):
    """An invalid setting or input file. The message is one line, addressed to the user.

    >>> load_game("colours!")
    Traceback (most recent call last):
    refgame.utils.errors.InputError: unknown game 'colours!': did you mean colors?
    """


def make_unknown_name_error(kind: str, name: str, choices: Iterable[str], fallback_advice: str = "") -> InputError:
    """Return the error "unknown `kind` `name`", which suggests the closest match among `choices`.

    Without a close match, the message ends with `fallback_advice`, or by default with the list of `choices`.
    """
    choices = list(choices)
    close_matches = get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    if close_matches:
        advice = f"did you mean {close_matches[0]}?"
    else:
        advice = fallback_advice or f"choose from {', '.join(choices)}"
    return InputError(f"unknown {kind} {name!r}: {advice}")


def require_choice(setting: str, value: str, choices: Iterable[str]) -> None:
    """Raise an `InputError` that names `setting` unless `value` is one of `choices`."""
    choices = list(choices)
    if value not in choices:
        raise make_unknown_name_error(setting, value, choices)


def require_range(setting: str, value: float, low: float, high: float = _NO_MAXIMUM) -> None:
    """Raise an `InputError` that names `setting` unless `low <= value <= high`. NaN is out of range."""
    if not low <= value <= high:
        allowed_range = f"at least {low:,} and finite" if high == _NO_MAXIMUM else f"from {low:,} to {high:,}"
        raise InputError(f"{setting}={value} is out of range: it must be {allowed_range}")


@contextmanager
def annotate_user_exception(code_name: str) -> Iterator[None]:
    """Add a note that names `code_name`, a user's code, to any exception but `InputError` raised in the block.

    The command line prints the full traceback of an exception that has this note.
    """
    try:
        yield
    except Exception as error:
        if not isinstance(error, InputError) and not is_user_exception(error):
            error.add_note(f"{_USER_CODE_NOTE_PREFIX} {code_name}.")
        raise


def is_user_exception(error: BaseException) -> bool:
    """Return whether `annotate_user_exception` has annotated `error`."""
    return any(note.startswith(_USER_CODE_NOTE_PREFIX) for note in getattr(error, "__notes__", []))


def summarize_error(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its type's name if the message is empty."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def replace_unprintable_characters(text: str) -> str:
    """Return `text` with a space for each unprintable character, so that it cannot send terminal control codes."""
    return "".join(character if character.isprintable() else " " for character in text)
