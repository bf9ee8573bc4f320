"""The adaptive speaker, which shortens its message about a target after each success."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from refgame.agents.adapters import group_texts_by_round
from refgame.agents.base import Decoding, Speaker, call_speak
from refgame.agents.negation import Phrase, is_negator, split_phrases
from refgame.games import Context, Dice, Game, Messages
from refgame.games.repeated import get_names_and_histories
from refgame.games.rounds import Turn

from .wrapper import AdaptiveAgent

DESCRIPTION_COUNT = 3  # messages of the base speaker for a target that has no successful message yet
_KEEP_FRACTION = 0.6  # of a message's phrases, after each success
_MIN_PREFERRED_PHRASE_LENGTH = 3  # characters


class AdaptiveSpeaker(AdaptiveAgent, Speaker, trusted=True):
    """A speaker that shortens its descriptions over a pair's repeated rounds, as humans do.

    Until a message about the target has succeeded, it concatenates several messages of `base`. After each success it
    drops the words that least distinguish the target from the other candidates. If a shortened message fails, it
    reverts to the last successful message and stops shortening.

    Args:
        base: the speaker to adapt.

    >>> game = load_game("objects")
    >>> agent = AdaptiveSpeaker(load_speaker("s0", game))
    >>> play(game, speaker=agent, repetitions=2, episodes=5)["rounds"]
    30
    """

    can_use_history = True
    base: Speaker

    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Return `[round, decoding.count]` copies of each round's message; without a history, the base's messages."""
        if context.history is None:
            return call_speak(self.base, context, target, decoding, dice)
        rounds = zip(get_names_and_histories(self.game, context), target.tolist(), strict=True)
        texts = [self._select_precedent(names, history, names[index]) for (names, history), index in rounds]

        missing_rows = [row for row, text in enumerate(texts) if not text]
        if missing_rows:
            rows = torch.tensor(missing_rows, device=context.device)
            descriptions = self._generate_descriptions(context[rows], target[rows], decoding, dice[rows])
            for row, description in zip(missing_rows, descriptions, strict=True):
                texts[row] = description
        messages = self.game.read([text or "" for text in texts for _ in range(decoding.count)])
        return messages.rearrange_batch("(r m) 1 -> r m", r=len(context)).to(context.device)

    def _generate_descriptions(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> list[str]:
        """Return each round's base message, extended by the samples that add a word and fit in `decoding.max_words`."""
        descriptions = call_speak(self.base, context, target, replace(decoding, count=1), dice).texts()
        sample_decoding = Decoding(decoding.max_words, sample=True, count=DESCRIPTION_COUNT - 1)
        sampled_messages = call_speak(self.base, context, target, sample_decoding, dice.fork("more"))
        for row, samples in enumerate(group_texts_by_round(sampled_messages)):
            for sample in samples:
                words = self.game.tokenize(descriptions[row])
                sample_words = self.game.tokenize(sample)
                has_new_word = not set(sample_words) <= set(words)
                if has_new_word and len(words) + len(sample_words) <= decoding.max_words:
                    descriptions[row] = self._join_descriptions(descriptions[row], sample)
        return descriptions

    def _join_descriptions(self, first: str, second: str) -> str:
        """Join `first` and `second` so that no negation's scope changes. Return `first` if neither order does that."""
        expected_phrases = set(_split_message(self.game, first) + _split_message(self.game, second))
        for descriptions in ((first, second), (second, first)):
            joined = self.game.separator.join(descriptions)
            negations = [phrase for phrase in _split_message(self.game, joined) if phrase.negated_descriptions]
            if expected_phrases.issuperset(negations):
                return joined
        return first

    def _select_precedent(self, names: Sequence[str], history: Sequence[Turn], target_name: str) -> str | None:
        """Return a successful message about `target_name` from `history`, or None if there is none to reuse.

        The message is shortened unless a message about this target has failed since the first success. `names` are the
        round's candidates.
        """
        turns = [turn for turn in history if turn.target == target_name]
        is_success = [turn.choice == turn.target for turn in turns]
        if not any(is_success):
            return None
        successful_messages = [turn.message for turn in turns if turn.choice == turn.target]
        turns_since_success = turns[is_success.index(True) :]
        failed_messages = [turn.message for turn in turns_since_success if turn.choice != turn.target]
        if not is_success[-1]:
            return next((message for message in reversed(successful_messages) if message not in failed_messages), None)
        if failed_messages:
            return successful_messages[-1]
        latest_messages = {turn.target: turn.message for turn in history}
        distractor_messages = [
            latest_messages[name] for name in names if name in latest_messages and name != target_name
        ]
        return self._shorten_message(successful_messages[-1], distractor_messages)

    def _shorten_message(self, message: str, distractor_messages: Sequence[str]) -> str:
        """Return `message` with only the phrases that occur in the fewest `distractor_messages`.

        A phrase is one word, or a negation with its scope. `_KEEP_FRACTION` of them are kept, or more if a distractor's
        message contains all of those. `message` is returned unchanged if no shorter selection is unambiguous.
        """
        phrases = _split_message(self.game, message)
        distractor_phrase_sets = [set(_split_message(self.game, text)) for text in distractor_messages]

        def rank_phrase(phrase: Phrase) -> tuple[int, int, bool]:
            """Return the sort key. Ties prefer a phrase that is repeated, then one that is not very short."""
            distractor_count = sum(phrase in phrase_set for phrase_set in distractor_phrase_sets)
            is_short = len("".join(phrase.words)) < _MIN_PREFERRED_PHRASE_LENGTH
            return distractor_count, -phrases.count(phrase), is_short

        unique_phrases = list(dict.fromkeys(phrases))
        ranked_phrases = sorted(unique_phrases, key=rank_phrase)  # stable: remaining ties prefer the earlier phrase
        min_phrase_count = max(1, int(_KEEP_FRACTION * len(phrases)))
        max_phrase_count = min(len(ranked_phrases), len(phrases) - 1)
        for phrase_count in range(min_phrase_count, max_phrase_count + 1):
            top_phrases = ranked_phrases[:phrase_count]
            if not any(phrase_set.issuperset(top_phrases) for phrase_set in distractor_phrase_sets):
                selected_phrases = [phrase for phrase in unique_phrases if phrase in top_phrases]
                return _join_phrases(self.game, selected_phrases) or message
        return message

    def get_max_words(self, game: Game) -> int:
        """Return the word limit of `base` in `game`."""
        return self.base.get_max_words(game)


@lru_cache(maxsize=2**15)
def _split_message(game: Game, text: str) -> list[Phrase]:
    return split_phrases(game.tokenize(text))


def _join_phrases(game: Game, phrases: Sequence[Phrase]) -> str:
    """Return `phrases` as one message in which no word is negated by accident.

    Negations come last, or their scope would include the next word. A bare negator, such as the "no" of "no, blue", is
    dropped for the same reason.
    """
    sorted_phrases = sorted(phrases, key=lambda phrase: bool(phrase.negated_descriptions))
    words: list[str] = []
    for phrase in sorted_phrases:
        if not _is_bare_negator(phrase):
            words.extend(phrase.words)
    return game.separator.join(words)


def _is_bare_negator(phrase: Phrase) -> bool:
    return len(phrase.words) == 1 and is_negator(phrase.words[0])
