"""Extraction of a listener's choice from a chat model's answer.

A number counts only in a form that is known to state the answer. Any other text is unreadable, because a wrong
choice with probability 1 distorts the results more than a counted guess does.
"""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

from . import choice_patterns as patterns
from .answers import REFUSAL_PATTERN, strip_reasoning

_MAX_SENTENCE_CHARACTERS = 1_000  # bounds the time that a repetitive answer takes to parse
_ANSWER_MARKUP = re.compile(
    r"\\(?:boxed|fbox)\s*\{([^{}]*)\}|\[\[([^\[\]]*)\]\]|<\|begin_of_box\|>([^<]*)<\|end_of_box\|>"
    r"|<(?:final_answer|answer|choice|number)>([^<]*)</\w+>"
)
_JSON_OBJECT = re.compile(r"\{\s*[\"'](?:[^{}]|\{[^{}]*\})*\}")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!^\d\.)(?<!^\d\d\.)(?<!\. \d\.) +")  # not after a list marker
_PUNCTUATION_TABLE = str.maketrans(
    {"’": "'", "。": ". ", "–": " - ", "—": " - ", "_": " "} | dict.fromkeys('*`$"“”«»\ufe0f\u20e3')
)


class _ClaimStrength(IntEnum):
    """How explicitly a sentence marks a candidate as the answer."""

    LIST_ITEM = 0  # "2: the blue one", which may be one line of an enumeration
    STATEMENT = 1  # "2", "It is the second one"
    DECLARATION = 2  # "The answer is 2"
    LABEL = 3  # "Answer: 2"


class _ChoiceClaim(NamedTuple):
    """A sentence's assertion that the candidate with index `choice` is the answer."""

    sentence_index: int
    strength: _ClaimStrength
    choice: int | None  # None after a label that introduces no single candidate


def build_response_format(candidate_count: int) -> dict[str, Any]:
    """Return a JSON schema for the choice. It allows null, so that a refusal is not forced into a number."""
    number_schema = {"type": ["integer", "null"], "enum": [*range(1, candidate_count + 1), None]}
    schema = {
        "type": "object",
        "properties": {"number": number_schema},
        "required": ["number"],
        "additionalProperties": False,
    }
    return {"type": "json_schema", "json_schema": {"name": "choice", "strict": True, "schema": schema}}


def parse_listener_choice(answer: str, candidates: Sequence[object], is_truncated: bool = False) -> int | None:
    """Return the index of the candidate that `answer` selects, or None if it is unreadable.

    A candidate that is a string can be selected by its text. If `is_truncated`, `answer` may end before its conclusion.

    >>> answers = ["**2**.", "#102030", "Not 1. Answer: #3, since 1 is red", "1 is wrong. Answer: b"]
    >>> answers += ["Answer: 1, 2", "None of the 3", "4"]
    >>> [parse_listener_choice(answer, ["#102030", "b", "c"]) for answer in answers]
    [1, 0, 2, 1, None, None, None]
    """
    text = strip_reasoning(answer)
    if text and text in candidates and not text.isdecimal():
        return candidates.index(text) if candidates.count(text) == 1 else None
    names = [_normalize_name(candidate) if isinstance(candidate, str) else "" for candidate in candidates]
    sentences = _split_sentences(_convert_markup_to_labels(text))
    claims = [_parse_claim(sentences, index, names) for index in range(len(sentences))]
    claim = _select_claim([claim for claim in claims if claim is not None], sentences)
    if claim is None or claim.choice is None or claim.choice >= len(names):
        return None
    if is_truncated and not _is_complete_claim(claim, sentences, len(names)):
        return None
    subsequent_sentences = sentences[claim.sentence_index + 1 :]
    if any(_contradicts_claim(sentence, claim, names) for sentence in subsequent_sentences):
        return None
    return claim.choice


def _convert_markup_to_labels(text: str) -> str:
    """Rewrite JSON objects, `\\boxed{2}`, `<answer>2</answer>` and the like as lines of the form "answer: 2"."""
    text = _JSON_OBJECT.sub(_convert_json_to_labels, text)
    text = re.sub(r"\\(?:text|textbf|mathbf|mathrm)\{([^{}]*)\}", r"\1", text)
    return _ANSWER_MARKUP.sub(_convert_box_to_label, text)


def _convert_json_to_labels(match: re.Match[str]) -> str:
    """Return a line "answer: …" for each answer key of the JSON object in `match`; invalid JSON is unchanged."""
    for source in (match[0], match[0].replace("'", '"')):
        with suppress(ValueError, RecursionError):
            fields = json.loads(source, object_pairs_hook=list)
            values = [value for key, value in fields if patterns.JSON_KEY.fullmatch(_normalize_text(key))]
            return "".join(f"\nanswer: {value}\n" for value in values) or "\nanswer: none\n"
    return match[0]


def _convert_box_to_label(match: re.Match[str]) -> str:
    """Return the markup in `match` as a line "answer: …", or as plain text if its sentence negates or hedges it."""
    content = "".join(match.groups("")).strip()
    line_prefix = match.string[: match.start()].rpartition("\n")[2][-_MAX_SENTENCE_CHARACTERS:]
    line_suffix = match.string[match.end() :].partition("\n")[0][:_MAX_SENTENCE_CHARACTERS]
    prefix = _SENTENCE_END.split(_normalize_text(line_prefix))[-1]
    suffix = _SENTENCE_END.split(_normalize_text(line_suffix))[0]
    clause_start = re.split(r"[,;]|\b(?:so|thus|therefore)\b", prefix)[-1]
    clause_end = patterns.EXPLANATION.split(f" {suffix}")[0]
    clause = f"{clause_start} {clause_end}"
    if patterns.CONDITION.search(prefix) or patterns.RUNNER_UP.search(clause) or _is_negated_or_hedged(clause):
        return content
    return f"\nanswer: {content}\n"


def _is_negated_or_hedged(text: str) -> bool:
    return any(pattern.search(text) for pattern in (patterns.NEGATION, patterns.HEDGE, patterns.CONDITION))


def _normalize_text(text: str) -> str:
    """Return one lowercase line with ASCII digits and without Markdown or LaTeX."""
    text = unicodedata.normalize("NFKC", text).lower().translate(_PUNCTUATION_TABLE)
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    text = re.sub(r"\\[()\[\]]|</?(?:b|i|p|em|strong|response|output)>", "", text)
    text = re.sub(r"^\s*(?:#+|[>•-])\s", "", text)
    text = re.sub(r"\b(?:no\.|nr\.?|n°) ?(?=\d)", "number ", text)
    text = re.sub(r"[(\['<](\d{1,3})[)\]'>]", r"\1", text)
    return " ".join(text.split())


def _normalize_name(text: str) -> str:
    """Return a candidate's `text` in the form that it has in the result of `_split_sentences`."""
    return _normalize_text(text).rstrip(".! ")


def _split_sentences(text: str) -> list[str]:
    """Return normalized sentences. A heading, or a line that ends in a colon, is joined to the next line."""
    lines: list[str] = []
    for line in map(_normalize_text, re.sub(r"```(?:[a-z]+\n)?", "\n", text).splitlines()):
        if patterns.HEADING.fullmatch(line):
            line += ":"
        if not line.strip(".!-= "):
            continue
        if lines and lines[-1].endswith(":") and not patterns.LABEL.match(line):
            lines[-1] += f" {line}"
        else:
            lines.append(line)
    return [sentence.rstrip(".! ") for line in lines for sentence in _SENTENCE_END.split(line)]


def _parse_claim(sentences: list[str], index: int, names: list[str]) -> _ChoiceClaim | None:
    """Return the claim that `sentences[index]` makes about the answer, if any."""
    sentence = sentences[index]
    if len(sentence) > _MAX_SENTENCE_CHARACTERS:
        return None
    introductions = {
        _ClaimStrength.LABEL: patterns.LABEL,
        _ClaimStrength.DECLARATION: patterns.DECLARATION,
        _ClaimStrength.STATEMENT: patterns.STATEMENT,
    }
    for strength, pattern in introductions.items():
        for match in pattern.finditer(sentence):
            prefix = sentence[: match.end()]
            if patterns.CONDITION.search(prefix) or patterns.RUNNER_UP.search(prefix):
                continue
            choice, has_description = _parse_selection(sentence[match.end() :], names, strength)
            if choice is None and strength != _ClaimStrength.LABEL:
                continue
            is_list_item = has_description and match.end() == 0
            return _ChoiceClaim(index, _ClaimStrength.LIST_ITEM if is_list_item else strength, choice)
    return None


def _parse_selection(text: str, names: list[str], strength: _ClaimStrength) -> tuple[int | None, bool]:
    """Return the index of the one candidate that `text` selects, and whether a description of it follows."""
    reference = patterns.REFERENCE.match(text)
    choice = _get_referenced_index(reference, len(names)) if reference else None
    is_valid_number = text.isdecimal() and choice is not None and choice < len(names)
    name = patterns.EXPLANATION.split(text)[0]
    name_variants = (name, name.removeprefix("the ")) if name else ()
    matching_indices = [index for index, candidate_name in enumerate(names) if candidate_name in name_variants]
    if matching_indices and not is_valid_number:
        is_unique = len(matching_indices) == 1
        return (matching_indices[0] if is_unique else None), False
    if reference is None or choice is None:
        return None, False

    suffix = text[reference.end() :]
    if confirmation := patterns.CONFIRMATION.match(suffix):
        suffix = suffix[confirmation.end() :]
    if suffix in ("", ")"):
        return choice, False
    if patterns.EXPLANATION.match(suffix):
        is_hedged = patterns.CONDITION.search(suffix) or re.search(r", or |\?", suffix)
        return (None if is_hedged else choice), False
    is_adverb = reference[0] in (*patterns.ORDINALS, *patterns.CARDINALS, "last")  # "First, compare the colours"
    if not is_adverb and _is_description(suffix, choice, names, strength):
        return choice, True
    return None, False


def _get_referenced_index(reference: re.Match[str], candidate_count: int) -> int:
    """Return the zero-based candidate index for `reference`, a match of `patterns.REFERENCE`."""
    return _parse_position(reference["digits"] or reference["cardinal"] or reference["ordinal"], candidate_count)


def _parse_position(word: str, candidate_count: int) -> int:
    """Return the zero-based index for "2", "2nd", "two", "second" or "last"."""
    if word == "last":
        return candidate_count - 1
    for words in (patterns.CARDINALS, patterns.ORDINALS):
        if word in words:
            return words.index(word)
    return int(word.rstrip("stndrh")) - 1


def _is_description(suffix: str, choice: int, names: list[str], strength: _ClaimStrength) -> bool:
    """Return whether `suffix`, as in "2 (the blue one)", only describes candidate `choice`."""
    if not patterns.DESCRIPTION.match(suffix):
        return False
    description = patterns.EXPLANATION.split(suffix)[0]
    if patterns.OTHERS_EXCLUDED.match(description) and not patterns.HEDGE.search(description):
        return not _rejects_choice(description, choice, names)
    if _find_mentions(description, names) - {choice}:
        return False
    if choice < len(names) and names[choice] and names[choice] in description:
        description = description.replace(names[choice], "")
    elif strength == _ClaimStrength.STATEMENT and not patterns.NOUN_PHRASE.match(description):  # "1. Upload the images"
        return False
    if strength == _ClaimStrength.LABEL and patterns.NEGATED_PROPERTY.match(description):  # "Answer: 2, it is not red"
        return not patterns.REJECTION.search(description)
    return not _is_negated_or_hedged(description) and not re.search(r"\bother one\b", description)


def _find_mentions(text: str, names: list[str]) -> set[int]:
    """Return the indices of the candidates that `text` may refer to, by name or by position."""
    indices = set()
    for index in sorted(range(len(names)), key=lambda index: -len(names[index])):  # "dark red" before "red"
        if len(names[index]) > 1 and names[index] in text:
            text, match_count = re.subn(rf"(?<!\w){re.escape(names[index])}(?!\w)", " ", text)
            if match_count:
                indices.add(index)
    positions = patterns.POSITION.findall(re.sub(r"\bother two\b", "others", text))
    indices.update(_parse_position(word, len(names)) for word in positions)
    return indices & set(range(len(names)))


def _select_claim(claims: list[_ChoiceClaim], sentences: list[str]) -> _ChoiceClaim | None:
    """Return the claim that decides the answer, or None if there is none or the strongest claims disagree."""
    explicit_claims = [claim for claim in claims if claim.strength >= _ClaimStrength.DECLARATION]
    if explicit_claims:
        return _select_explicit_claim(explicit_claims, sentences)
    statements = [claim for claim in claims if claim.strength == _ClaimStrength.STATEMENT] or claims
    if len({claim.choice for claim in statements}) != 1 or any(map(REFUSAL_PATTERN.search, sentences)):
        return None
    claim = statements[0] if statements[0].sentence_index == 0 else statements[-1]
    if claim.sentence_index == 0:
        return claim
    if claim.strength == _ClaimStrength.LIST_ITEM and not sentences[claim.sentence_index].endswith(")"):
        return None
    return None if patterns.EXCLUSION_PREFIX.search(sentences[claim.sentence_index - 1]) else claim


def _select_explicit_claim(claims: list[_ChoiceClaim], sentences: list[str]) -> _ChoiceClaim | None:
    """Return the last of `claims`, or None if an earlier one contradicts it.

    A final answer overrides earlier claims, and a closing label overrides declarations in the reasoning.
    """
    last_claim = claims[-1]
    if "final" in sentences[last_claim.sentence_index]:
        return last_claim
    if last_claim.strength == _ClaimStrength.LABEL:
        claims = [claim for claim in claims if claim.strength == _ClaimStrength.LABEL]
    readable_claims = [claim for claim in claims if claim.choice is not None]
    if {claim.choice for claim in readable_claims} != {last_claim.choice}:
        return None
    return last_claim


def _is_complete_claim(claim: _ChoiceClaim, sentences: list[str], candidate_count: int) -> bool:
    """Return whether `claim` is the answer although the text was truncated, possibly during its reasoning."""
    sentence = sentences[claim.sentence_index]
    last_digits = re.search(r"\d+$", sentence)
    is_last_sentence = claim.sentence_index == len(sentences) - 1
    if is_last_sentence and last_digits and int(last_digits[0][:3]) * 10 <= candidate_count:  # "1" may begin "12"
        return False
    if claim.strength == _ClaimStrength.LABEL:
        return True
    return claim.sentence_index == 0 and (sentence.isdecimal() or claim.strength == _ClaimStrength.DECLARATION)


def _contradicts_claim(sentence: str, claim: _ChoiceClaim, names: list[str]) -> bool:
    """Return whether `sentence`, which follows `claim`, retracts it or prefers another candidate."""
    if patterns.RETRACTION.search(sentence):
        return True
    if patterns.RUNNER_UP.search(sentence):
        return False
    if REFUSAL_PATTERN.search(sentence) and not re.search(r"\bother", sentence):
        return True
    if _rejects_choice(sentence, claim.choice, names):
        return True
    if not _find_mentions(sentence, names) - {claim.choice}:
        return False
    if claim.strength == _ClaimStrength.LIST_ITEM:
        return True
    if claim.strength == _ClaimStrength.LABEL and patterns.CONDITION.search(sentence):
        return False
    if claim.strength < _ClaimStrength.LABEL and patterns.CONTRAST.match(sentence):
        return True
    other_claim = _parse_claim([sentence], 0, names)
    if other_claim and other_claim.strength > _ClaimStrength.LIST_ITEM and other_claim.choice != claim.choice:
        return True
    return any(_prefers_other_candidate(clause, claim, names) for clause in patterns.CLAUSE_END.split(sentence))


def _rejects_choice(sentence: str, choice: int | None, names: list[str]) -> bool:
    """Return whether a clause of `sentence` says that the candidate `choice` is wrong."""
    clauses = patterns.CLAUSE_END.split(sentence)
    return any(patterns.REJECTION.search(clause) and choice in _find_mentions(clause, names) for clause in clauses)


def _prefers_other_candidate(clause: str, claim: _ChoiceClaim, names: list[str]) -> bool:
    """Return whether `clause` favours a candidate other than `claim.choice`."""
    subject = clause.partition(" than ")[0]
    if patterns.NEGATION.search(clause) or not _find_mentions(subject, names) - {claim.choice}:
        return False
    if patterns.PREFERENCE.search(clause):
        return True
    if claim.strength > _ClaimStrength.STATEMENT:
        return False
    return claim.sentence_index > 0 or bool(patterns.ALTERNATIVE.search(clause))  # the reasoning was not finished
