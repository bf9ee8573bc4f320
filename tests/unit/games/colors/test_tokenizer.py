"""The colour game's tokenizer."""

from hypothesis import given, settings
from hypothesis import strategies as st

from refgame.games.colors.tokenizer import tokenize_color_message


def test_tokenizer_splits_punctuation_and_han_characters():
    tokens = tokenize_color_message("it's LIGHT-ish..ok ** 1/2 ~ 深蓝色 नीला")
    assert tokens == ["it's", "light-ish", "..", "ok", "**", "1/2", "~", "深", "蓝", "色", "नीला"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=40), min_size=1, max_size=5))
def test_read_preserves_any_text_and_drops_no_character(colors, texts):
    messages = colors.read(texts)
    assert messages.texts() == texts

    tokenized_texts = [" ".join(tokenize_color_message(text)) for text in texts]
    assert messages.with_tokens(messages.tokens).texts() == tokenized_texts
    for text, tokenized_text in zip(texts, tokenized_texts, strict=True):
        if text.isascii():
            assert "".join(tokenized_text.split()) == "".join(text.lower().split())
