"""Translation between ViSA's attribute names and English: `not beh_-_swims` is "doesn't swim".

A signed attribute is an attribute name with an optional "not " prefix. ViSA marks a behaviour with the prefix `beh_-_`,
or with `inbeh_-_` for an inanimate object.
"""

import re
from functools import cache, lru_cache
from pathlib import Path

_ATTRIBUTE_NAMES_PATH = Path(__file__).parent / "features" / "attributes.txt"  # the shipped agents' vocabulary
_MAX_PHRASE_WORDS = 7

_SIGNED_ATTRIBUTE_PATTERN = re.compile(r"(not )?((?:has|is|made|comes|different|beh_-|inbeh_-)(?:_[a-z0-9()-]+)+)")
_TOKEN_PATTERN = re.compile(r"[^\s,]*_[^\s,]*[^\s,.;!?]|[^\W_]+|[,.;!?]")  # an attribute name, a word or punctuation
# A list that ends in "or" or "nor", as in "no legs, wings or tail".
_DISJUNCTION_PATTERN = re.compile(r"\w+(, (?!(?:is|has|it)\b)[^\W_]+( [^\W_]+)?)+,? n?or\b")
_CONTRACTED_NOT_PATTERN = re.compile(r"(ca)?n['’]t\b|\bcann?o?t\b|(?<=\bdoes)nt\b|(?<=\b(?:do|is))nt\b|(?<=\bhas)nt\b")

_NEGATIONS = {"not", "no", "without", "never", "neither", "nor", "lacks", "unable", "non"}
_CLAUSE_DELIMITERS = {",", ".", ";", "!", "?", "and", "but", "it"}
_STOP_WORDS = {"a", "an", "the", "any", "to", "its", "s", "this", "that", "which", "does", "do", "can", "or", "out"}
_OPTIONAL_WORDS = {"has", "is", "made", "of"}  # "feathers", "red" and "wood" are understood without them
_NUMBER_WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight"]
_CANONICAL_WORDS = {
    "have": "has",
    "with": "has",
    "are": "is",
    "grey": "gray",
    "colourful": "colorful",
    "colours": "colors",
    **{word: str(number) for number, word in enumerate(_NUMBER_WORDS, 1)},
}


def translate_to_english(message: str) -> str:
    """Translate `message`, a comma-separated list of signed attributes. Any other text is returned unchanged.

    >>> translate_to_english("has_feathers, not beh_-_flies, not made_of_wood")
    "has feathers, doesn't fly, isn't made of wood"
    >>> translate_to_english("see IMG_0042.JPG ^_^")
    'see IMG_0042.JPG ^_^'
    """
    phrases = []
    for word in message.split(", "):
        match = _SIGNED_ATTRIBUTE_PATTERN.fullmatch(word)
        if match is None:
            return message
        phrases.append(_translate_attribute(match[2], is_negated=bool(match[1])))
    return ", ".join(phrases)


def _translate_attribute(attribute: str, is_negated: bool = False) -> str:
    """Return the English verb phrase for the name `attribute`."""
    prefix, _, behavior = attribute.partition("beh_-_")
    verb, *complement = (behavior or attribute).replace("_-_", "-").split("_")
    if behavior and prefix == "in" and f"beh_-_{behavior}" in _load_attribute_names():
        complement.append("(inanimate)")  # to distinguish it from the animate behaviour of the same name
    if verb == "different":
        complement = ["in", verb, *complement]
        verb = "comes"
    elif verb in ("made", "drawn"):
        complement = [verb, *complement]
        verb = "is"
    if is_negated:
        verb = {"is": "isn't", "has": "doesn't have"}.get(verb, f"doesn't {_strip_inflection(verb)}")
    return " ".join([verb, *complement])


@lru_cache(maxsize=2**14)
def parse_attributes(text: str) -> tuple[str, ...]:
    """Return the signed attributes in `text`, found by greedy longest match.

    A word that is in no attribute's phrase becomes a token by itself, with "not " if it is negated.
    """
    tokens = []
    for words, negation_mask in _split_clauses(text):
        start = 0
        is_negated = False  # persists across unmatched words, as in "not very large"
        while start < len(words):
            end, attribute = _match_longest_phrase(words, start)
            is_negated |= any(negation_mask[start:end])
            if attribute:
                tokens.append(f"not {attribute}" if is_negated else attribute)
                is_negated = False
            elif words[start] not in _OPTIONAL_WORDS:
                tokens.append(f"not {words[start]}" if negation_mask[start] else words[start])
            start = end
    return tuple(tokens)


def _split_clauses(text: str) -> list[tuple[list[str], list[bool]]]:
    """Return, for each clause of `text`, its normalized content words and a mask of those that follow a negation.

    "or" repeats an earlier negation of its clause.
    """
    text = _CONTRACTED_NOT_PATTERN.sub(" not", text.lower())
    text = _DISJUNCTION_PATTERN.sub(lambda match: match[0].replace(",", " or"), text)  # keeps the list in one clause
    clauses: list[tuple[list[str], list[bool]]] = [([], [])]
    is_negated = False
    for token in _TOKEN_PATTERN.findall(text):
        words, negation_mask = clauses[-1]
        if token in _CLAUSE_DELIMITERS:
            clauses.append(([], []))
            is_negated = False
        elif token in _NEGATIONS or (token == "or" and any(negation_mask)):
            is_negated = True
        elif token not in _STOP_WORDS:
            words.append(_normalize_word(token))
            negation_mask.append(is_negated)
            is_negated = False
    return clauses


def _normalize_word(word: str) -> str:
    """Return the canonical form of `word`. One with underscores changes only into a known attribute name."""
    normalized_word = "_".join(_CANONICAL_WORDS.get(segment, segment) for segment in word.split("_"))
    if "_" not in word or normalized_word in _load_attribute_names():  # such as is_grey -> is_gray
        return normalized_word
    return word


def _match_longest_phrase(words: list[str], start: int) -> tuple[int, str | None]:
    """Return the end index and attribute of the longest phrase at `words[start]`; `(start + 1, None)` if none."""
    attribute_by_phrase = _build_phrase_index()
    for end in range(min(len(words), start + _MAX_PHRASE_WORDS), start, -1):
        phrase = tuple(words[start:end])
        attribute = attribute_by_phrase.get(phrase) or attribute_by_phrase.get(tuple(map(_strip_inflection, phrase)))
        if attribute:
            return end, attribute
    return start + 1, None


@cache
def _build_phrase_index() -> dict[tuple[str, ...], str]:
    """Return the attribute for each variant of its phrase. If two attributes share a variant, the more exact wins."""
    full_variants = []
    plain_variants = []  # without parenthesized text
    short_variants = []  # also without optional words
    for attribute in _load_attribute_names():
        phrase = _translate_attribute(attribute)
        plain_words = _tokenize_first_clause(re.sub(r"\(.*\)", "", phrase))
        short_words = tuple(word for word in plain_words if word not in _OPTIONAL_WORDS)
        full_variants.append((_tokenize_first_clause(phrase), attribute))
        plain_variants.append((plain_words, attribute))
        short_variants.append((short_words, attribute))

    variants = full_variants + plain_variants + short_variants
    stemmed_variants = [(tuple(map(_strip_inflection, words)), attribute) for words, attribute in variants]
    attribute_by_phrase: dict[tuple[str, ...], str] = {}
    for words, attribute in variants + stemmed_variants:
        attribute_by_phrase.setdefault(words, attribute)
    return attribute_by_phrase


def _tokenize_first_clause(text: str) -> tuple[str, ...]:
    words, _ = _split_clauses(text)[0]
    return tuple(words)


@cache
def _load_attribute_names() -> list[str]:
    return _ATTRIBUTE_NAMES_PATH.read_text("utf-8").split()


def _strip_inflection(word: str) -> str:
    """Return `word` without the suffix of a plural noun or a third-person verb."""
    word = re.sub(r"ies$", "y", word)
    return re.sub(r"(?<=[cs]h)es$|(?<=\w[^sai])s$", "", word)
