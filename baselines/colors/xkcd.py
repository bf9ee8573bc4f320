"""Datasets built from the 949 colour names of the XKCD survey (Randall Munroe, CC0), which span all of sRGB."""

import zlib

import torch

from refgame.experiments.supervised.dataset import MessageDataset, PackedMessages
from refgame.games import Context, Game

RGB = tuple[float, float, float]
_MODIFIERS = {"pale", "light", "dark", "deep", "bright", "dull", "pastel", "neon", "faded", "vivid"}


def load_xkcd_names() -> tuple[dict[str, RGB], dict[str, RGB]]:
    """Return the sRGB colours by name, as a training set and a held-out tenth.

    No CSS name, such as "white", is held out.
    """
    from matplotlib.colors import CSS4_COLORS, XKCD_COLORS, to_rgb

    def is_held_out(name: str) -> bool:
        # Normalizing keeps the spelling variants of a name in the same split.
        normalized_name = name.replace("gray", "grey").replace(" ", "").replace("/", "")
        return normalized_name not in CSS4_COLORS and zlib.crc32(normalized_name.encode()) % 10 == 0

    rgb_by_name = {name.removeprefix("xkcd:"): to_rgb(color) for name, color in XKCD_COLORS.items()}
    train = {name: rgb for name, rgb in rgb_by_name.items() if not is_held_out(name)}
    held_out = {name: rgb for name, rgb in rgb_by_name.items() if is_held_out(name)}
    return train, held_out


def build_color_name_dataset(game: Game, rgb_by_name: dict[str, RGB], include_phrases: bool = False) -> MessageDataset:
    """Return a round for each name in `rgb_by_name`, with the name as its message and the colour as its only candidate.

    With `include_phrases`, names that are words of other names are oversampled, and a name such as "pale green" can
    also yield the messages "pale", "the pale one" and "the pale green one".
    """
    examples = list(rgb_by_name.items())
    if include_phrases:
        modifier_examples = [(name.split()[0], rgb) for name, rgb in examples if name.split()[0] in _MODIFIERS]
        basic_examples = [(name, rgb) for name, rgb in examples if _count_names_with_word(name, rgb_by_name) > 2]
        examples += modifier_examples + 3 * basic_examples
        examples += [(f"the {text} one", rgb) for text, rgb in examples[::3] + modifier_examples]
    colors = torch.tensor([rgb for _, rgb in examples])[:, None]  # [round, 1, 3]
    target = torch.zeros(len(examples), dtype=torch.long)
    packed_messages = PackedMessages.from_texts(game, [text for text, _ in examples])
    return MessageDataset(Context(colors), target, packed_messages)


def _count_names_with_word(word: str, rgb_by_name: dict[str, RGB]) -> int:
    return sum(word in name.split() for name in rgb_by_name)


def add_random_distractors(dataset: MessageDataset, distractor_count: int) -> MessageDataset:
    """Append `distractor_count` uniformly random sRGB colours to each round of `dataset`.

    The target stays at index 0, so the result suits only agents that are invariant to the candidates' order.
    """
    target_colors = dataset.context.features  # [round, 1, 3]
    distractor_colors = torch.rand(len(dataset), distractor_count, 3, device=target_colors.device)
    context = Context(torch.cat([target_colors, distractor_colors], 1))
    return MessageDataset(context, dataset.target, dataset.packed_messages)
