"""How messages are displayed in reports, in the terminal and in TensorBoard's pictures of episodes."""

import pytest

from refgame.games.rendering import render_episode_line, render_episodes_image

CHAT_LOG_RECORD = {"context": ["#ff0000", "#0000ff"], "target": 0, "choice": 0, "listener_chat": False}


def render_message(game, message, **columns):
    """Return the pixels of the picture of one episode with `message`."""
    record = {"context": ["#ff0000", "#ffffff"], "target": 0, "choice": 1, "message": message}
    return render_episodes_image(game, [record | columns]).tobytes()


def test_picture_renders_accented_and_cyrillic_letters(colors):
    pictures = {render_message(colors, message) for message in ("grün", "grön", "синий", "серый")}
    assert len(pictures) == 4


def test_picture_uses_placeholder_for_missing_glyphs(colors):
    assert render_message(colors, "蓝色") == render_message(colors, "(see the text)")


def test_picture_shows_sent_message(colors):
    red_picture = render_message(colors, "grey", sent="red", listener_chat=False)
    pink_picture = render_message(colors, "grey", sent="pink", listener_chat=False)
    assert red_picture != pink_picture


@pytest.mark.parametrize("message", ["see IMG_0042.JPG ^_^", "not snake_case", "my_cat", "It has_tail, I think"])
def test_image_game_preserves_free_text_message(images, message):
    assert images.renderer.to_natural_language(message) == message


def test_tilde_in_chat_log_is_a_line_break(colors):
    assert colors.renderer.format_message("red ~ not blue", CHAT_LOG_RECORD) == "red\nnot blue"


def test_attribute_name_from_participant_is_shown_verbatim(images):
    record = {"context": images.photos[:2], "message": "has_tail", "participant": "a", "speaker": "human"}
    assert "“has_tail”" in render_episode_line(images, record).plain
