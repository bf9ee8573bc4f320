"""Removal of reasoning and markup from a chat model's answer, and extraction of a speaker's message."""

import json
import re
from contextlib import suppress

from refgame.utils.errors import MAX_MESSAGE_CHARACTERS

_TAG = r"(?:\w+:)?(?:think|thinking|thoughts?|reason|reasoning|analysis|reflection|scratchpad)"
_REASONING_START = (
    rf"<{_TAG}>|\[{_TAG}\]|◁{_TAG}▷|<\|(?:start_|begin_of_)?{_TAG}(?:_start)?\|>"
    r"|<\|channel\|?>(?:analysis|thought)|^\s*Here (?:is my thought process|are my reasoning steps):"
)
_REASONING_END = (
    rf"</{_TAG}>|\[/{_TAG}\]|◁/{_TAG}▷|<\|(?:/|end_|end_of_){_TAG}\|>|<\|{_TAG}_end\|>"
    r"|<\|channel\|>final<\|message\|>|<channel\|>|assistantfinal|\[BEGIN FINAL RESPONSE\]|Here(?: is|'s) my response:"
)
_REASONING_DELIMITER = re.compile(rf"(?i)(?P<start>{_REASONING_START})|{_REASONING_END}")
_SPECIAL_TOKEN = re.compile(r"<\|start\|>assistant|<\|\w+\|>|</s>|<end_of_turn>|\[END FINAL RESPONSE\]")

REFUSAL_PATTERN = re.compile(
    r"(?i)\bI(?: am|['’]m)? (?:really |\w+ly )?(?:can ?not|can['’]t|unable to|not able to|won['’]t|do not|don['’]t) "
    r"(?:\w+ly )?(?:see|view|access|process|help|assist|comply|answer|describe|identify|determine|tell|know|provide)\b"
)
_REFUSAL_PREFIX = re.compile(r"(?i)(?:(?:I['’]m|I am|sorry|I apologi[sz]e|unfortunately|as an AI[\w ]*|but)[,.]? )*")
_MESSAGE_KEYS = ("description", "message", "answer", "final answer")
_MESSAGE_LABEL = re.compile(rf"(?im)^[#* ]*(?:{'|'.join(_MESSAGE_KEYS)})\**:(?:\*\*(?=\s))?")
_MESSAGE_TAG = re.compile(r"(?is)<(answer|description|message|response)>(.*?)</\1>")
_CODE_BLOCK = re.compile(r"(?s)```(?:\w*\n)?(.*?)```")
_ENCLOSED_TEXT = re.compile(r'["“]([^"“”]*)["”]|\*{1,3}(?=[^*]*[^\W_])([^*]+)\*{1,3}|`([^`]+)`|\\boxed\{([^{}]*)\}')


def strip_reasoning(answer: str) -> str:
    """Return `answer` without delimited reasoning and special tokens.

    A chat template may supply the start delimiter, and a token limit may cut off the end delimiter.

    >>> strip_reasoning("[THINK]Hm.[/THINK]blue"), strip_reasoning("Hm.</think>blue"), strip_reasoning("<think>Hm")
    ('blue', 'blue', '')
    """
    text = ""
    position = 0
    is_reasoning = False
    for delimiter in _REASONING_DELIMITER.finditer(answer):
        is_start = delimiter["start"] is not None
        if not is_reasoning and is_start:
            text += answer[position : delimiter.start()]
        elif not is_reasoning:
            text = ""  # an end delimiter without a start: all the text before it is reasoning
        is_reasoning = is_start
        position = delimiter.end()
    if not is_reasoning:
        text += answer[position:]
    return _SPECIAL_TOKEN.sub("", text).strip()


def parse_speaker_message(answer: str, is_truncated: bool = False) -> str | None:
    """Return a speaker's message, or None if `answer` is truncated, empty, too long or a refusal.

    >>> parse_speaker_message('<think>Hm.</think> "The darker blue"\\n'), parse_speaker_message(" ")
    ('The darker blue', None)
    """
    if is_truncated:
        return None
    text = " ".join(_extract_message(strip_reasoning(answer)).split())
    while match := _ENCLOSED_TEXT.fullmatch(text):
        text = "".join(match.groups("")).strip()
    if REFUSAL_PATTERN.match(text) or REFUSAL_PATTERN.match(_REFUSAL_PREFIX.sub("", text, count=1)):
        return None
    return text if 0 < len(text) <= MAX_MESSAGE_CHARACTERS else None


def _extract_message(text: str) -> str:
    """Return the part of `text` that a tag, a JSON key or a label marks as the message; by default all of it."""
    if tag_matches := _MESSAGE_TAG.findall(text):
        return tag_matches[-1][1]
    if code_block := _CODE_BLOCK.fullmatch(text):
        text = code_block[1]
    with suppress(ValueError, RecursionError):
        fields = json.loads(text)
        if isinstance(fields, dict):
            for key, value in fields.items():
                if key.lower() in _MESSAGE_KEYS:
                    return value if isinstance(value, str) else ""
    return _MESSAGE_LABEL.split(text)[-1]
