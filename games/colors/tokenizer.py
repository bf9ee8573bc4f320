"""The tokenizer of Monroe et al. (2017), which defines the words of the colour game."""

import unicodedata

import regex

from refgame.games.messages import UNSPACED_SCRIPTS

_LETTER = rf"[\p{{L}}\p{{M}}--{UNSPACED_SCRIPTS}]"
# In order: a word with inner punctuation, a compound number, any other word, an ellipsis, asterisks, one character.
_TOKEN_PATTERN = regex.compile(
    rf"""{_LETTER}[{_LETTER}'_\-]+{_LETTER}
       | [+\-]?\d+[,/.:\-]\d+[+\-]?
       | [\w--{UNSPACED_SCRIPTS}]+
       | \.(?:\s*\.)+
       | \*+
       | \S""",
    regex.VERBOSE | regex.V1,
)


def tokenize_color_message(text: str) -> list[str]:
    """Return the tokens of `text`, in lower case and Unicode normal form C.

    >>> tokenize_color_message("Blue-ish, not 50/50...")
    ['blue-ish', ',', 'not', '50/50', '...']
    """
    return _TOKEN_PATTERN.findall(unicodedata.normalize("NFC", text).lower())
