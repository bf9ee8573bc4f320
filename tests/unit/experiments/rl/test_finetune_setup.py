"""The initial agents of a fine-tuning run."""

from collections import Counter
from itertools import product

import pytest
from helpers import make_dice

from refgame.agents import Decoding
from refgame.experiments.rl.finetune_setup import build_finetune_setup
from refgame.experiments.rl.settings import FinetuneSettings
from refgame.games import Messages, load_game


@pytest.mark.parametrize("max_words", [2, 3])
def test_untrained_speakers_scores_match_its_sample_frequencies(max_words):
    game = load_game("objects", attributes=[5, 6], max_words=3)
    words = ["a", "b", "c"]
    speaker = build_finetune_setup(game, FinetuneSettings(pretrained=False, learn="both"), words).speaker
    rounds = game.deal(make_dice(1))
    utterances = [utterance for length in range(1, max_words + 1) for utterance in product(words, repeat=length)]
    messages = Messages.from_words(utterances).rearrange_batch("m 1 -> 1 m")
    [probs] = speaker.score(rounds.context, rounds.target, messages, max_words).exp()
    assert probs.sum().item() == pytest.approx(1)

    decoding = Decoding(max_words, sample=True, count=20_000)
    sample_counts = Counter(speaker.speak(rounds.context, rounds.target, decoding, make_dice(1)).texts())
    frequencies = [sample_counts[" ".join(utterance)] / 20_000 for utterance in utterances]
    assert frequencies == pytest.approx(probs.tolist(), abs=0.01)
