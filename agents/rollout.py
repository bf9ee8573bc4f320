"""The protocol of a round: the speaker sends a message, the channel transmits it, and the listener chooses.

Evaluation, the environments, training and the study page all play rounds through `RoundBatch`. An external player, such
as a human or an environment's policy, speaks through `transmit_messages` and chooses through `build_outcome`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from refgame.games import Context, Dice, Game, InputError, Messages, Outcome, Rounds
from refgame.games.channel import ChannelNoise, retokenize_messages, truncate_messages
from refgame.games.repeated import append_turn, make_empty_history
from refgame.games.rng import get_argmax_mask
from refgame.games.rounds import Turn

from .base import Agent, Decoding, Listener, Speaker, call_speak
from .loading import load_listener, load_speaker

_MAX_PAIRS_PER_BATCH = {"cpu": 2**18, "cuda": 2**22}  # (message, candidate) pairs, by device type


@dataclass(frozen=True)
class RoundBatch:
    """A batch of rounds, with the game, the random streams and the channel noise that are needed to play them."""

    game: Game
    rounds: Rounds  # with the candidates in the listener's order
    dice: Dice  # one stream for each round
    noise: ChannelNoise | None = None

    def __post_init__(self) -> None:
        if self.rounds.sizes is not None:
            context_sizes = self.rounds.sizes.unique().tolist()
            raise InputError(
                f"this task needs the same number of candidates in every round, but the sizes are {context_sizes}"
            )

    def __len__(self) -> int:
        return len(self.rounds)

    def __getitem__(self, rows: Tensor | slice) -> RoundBatch:
        return replace(self, rounds=self.rounds[rows], dice=self.dice[rows])

    def with_history(self, history: np.ndarray) -> RoundBatch:
        """Return a copy whose `Context.history` is `history [round]`, the earlier turns that one player has seen."""
        context = replace(self.rounds.context, history=history)
        return replace(self, rounds=replace(self.rounds, context=context))

    @property
    def speaker_view(self) -> Rounds:
        """The rounds with their candidates shuffled, so that a message cannot identify the target by its index."""
        return self.rounds.shuffle_candidates(self.dice.fork("speaker's order"))

    @property
    def recorded_messages(self) -> Messages:
        """The human speakers' messages, `[round, 1]`."""
        return self.game.read(self.rounds.require_messages()).to(self.rounds.context.device)

    @torch.no_grad()
    def run_speaker(self, speaker: Speaker, sample: bool = False, count: int = 1) -> Messages:
        """Return `[round, count]` messages of `speaker`, truncated to the game's word limit and before any noise.

        They are sampled if `sample` is True, and otherwise greedy.
        """
        if speaker.is_human:  # recorded messages are replayed without truncation
            return self.recorded_messages
        rounds = self.speaker_view
        decoding = Decoding(speaker.get_max_words(self.game), sample, count)
        messages = call_speak(speaker, rounds.context, rounds.target, decoding, self.dice.fork("speaker"))
        if speaker.requires_validation:  # its tokens may be subword pieces
            messages = retokenize_messages(self.game, messages)
        return truncate_messages(self.game, messages)

    def transmit_messages(self, messages: Messages) -> Messages:
        """Return `messages [round, message]` as the listener receives them, after any channel noise."""
        return self.noise.apply_noise(messages, self.dice.fork("noise")) if self.noise else messages

    @torch.no_grad()
    def run_listener(self, listener: Listener, messages: Messages) -> Outcome:
        """Return the outcome in which `listener` chooses its most probable candidate, with ties broken at random.

        For `messages [round, message]`, the outcome has `round * message` rows.
        """
        if listener.is_human:
            return self.build_outcome(messages, self.rounds.require_choices())
        context = self.rounds.context
        message_count = messages.tokens.shape[1]
        log_probs, scores = listener.compute_choice_scores(context, messages, self.dice.fork("listener"))

        rounds = self.rounds
        tie_dice = self.dice.fork("ties")
        if message_count > 1:
            round_indices = torch.arange(len(self) * message_count, device=context.device) // message_count
            rounds = rounds[round_indices]
            tie_dice = tie_dice.streams(message_count)
            messages = messages.rearrange_batch("r m -> (r m) 1")
        scores = scores.flatten(0, 1)  # [round * message, candidate]
        is_guess = get_argmax_mask(scores).all(-1)
        choices = tie_dice.sample_argmax(scores)
        return Outcome(rounds, messages, log_probs.flatten(0, 1), choices, is_guess=is_guess)

    def build_outcome(self, messages: Messages, choice: Tensor) -> Outcome:
        """Return the outcome of an external listener's `choice [round]`, which gets probability 1."""
        is_chosen = torch.arange(self.rounds.context.size, device=choice.device) == choice[:, None]
        return Outcome(self.rounds, messages, is_chosen.float().log(), choice)

    def play_round(self, speaker: Speaker, listeners: Sequence[Listener], sample: bool = False) -> list[Outcome]:
        """Play the batch, and return an outcome for each of `listeners`. They all receive the same messages."""
        sent_messages = self.run_speaker(speaker, sample)
        received_messages = self.transmit_messages(sent_messages)
        return [replace(self.run_listener(listener, received_messages), sent=sent_messages) for listener in listeners]


class PairHistories:
    """The histories of `pair_count` speaker-listener pairs in repeated games, as each player has seen them.

    Each of the first `listener_count` listeners has a history with its own choices. The speaker's history has the
    choices of the first listener. Any further listeners, such as judges, receive each message without a history.
    """

    def __init__(self, pair_count: int, listener_count: int) -> None:
        self.speaker_history = make_empty_history(pair_count)
        self.listener_histories = [make_empty_history(pair_count) for _ in range(listener_count)]

    def get_histories(self) -> list[list[list[tuple]]]:
        """Return `[role][pair][turn]` as plain data: the speaker's histories, and then each listener's."""
        histories = (self.speaker_history, *self.listener_histories)
        return [[list(map(tuple, turns)) for turns in history] for history in histories]

    def set_histories(self, histories: list[list[list[tuple]]]) -> None:
        """Restore the state from `histories`, a result of `get_histories`."""
        arrays = []
        for history in histories:
            turns_by_pair = (tuple(map(Turn._make, turns)) for turns in history)
            arrays.append(np.fromiter(turns_by_pair, object))
        self.speaker_history, *self.listener_histories = arrays

    def play_next_round(
        self,
        round_batch: RoundBatch,
        pair_indices: np.ndarray,
        speaker: Speaker,
        listeners: Sequence[Listener],
        sample: bool = False,
    ) -> list[Outcome]:
        """Play `round_batch` as `RoundBatch.play_round` does, and append it to the histories at `pair_indices [round]`.

        The speaker's history records the messages as they were sent, and a listener's as they were received.
        """
        sent_messages = round_batch.with_history(self.speaker_history[pair_indices]).run_speaker(speaker, sample)
        received_messages = round_batch.transmit_messages(sent_messages)

        outcomes = []
        for index, listener in enumerate(listeners):
            listener_batch = round_batch
            if index < len(self.listener_histories):
                listener_batch = round_batch.with_history(self.listener_histories[index][pair_indices])
            outcome = listener_batch.run_listener(listener, received_messages)
            outcomes.append(replace(outcome, sent=sent_messages))

        game = round_batch.game
        self.speaker_history[pair_indices] = append_turn(
            game, self.speaker_history[pair_indices], outcomes[0], sent_messages.texts()
        )
        received_texts = received_messages.texts()
        for history, outcome in zip(self.listener_histories, outcomes, strict=False):
            history[pair_indices] = append_turn(game, history[pair_indices], outcome, received_texts)
        return outcomes


def play_rounds(
    game: Game, speaker: Speaker, listener: Listener, rounds: Rounds, dice: Dice, sample: bool = False
) -> Outcome:
    """Play one batch of rounds, and return their `Outcome`.

    Args:
        game: from `load_game`.
        speaker, listener: agents, or their names.
        rounds: the rounds to play, such as `game.deal(dice)`.
        dice: one random stream for each round.
        sample: whether the speaker samples its messages; if False, decoding is greedy.

    >>> game, dice = load_game("colors"), Dice.for_episodes(0, range(5))
    >>> play_rounds(game, "s0", "l0", game.deal(dice), dice).messages.texts()[0]
    'grey'
    """
    round_batch = RoundBatch(game, rounds, dice)
    [outcome] = round_batch.play_round(load_speaker(speaker, game), [load_listener(listener, game)], sample)
    return outcome


def compute_batch_size(agents: Sequence[Agent], context: Context, device: torch.device) -> int:
    """Return the number of rounds shaped like `context` that `agents` can play at once in bounded `device` memory."""
    _, context_size, feature_count = context.features.shape
    message_count = max(agent.count_scored_messages(context_size) for agent in agents)
    # Memory is measured in (message, candidate) pairs. Context-aware agents also compare all pairs of candidates, and
    # the features of a photo take as much memory as many pairs.
    pairs_per_round = context_size * max(message_count, 3 * context_size, feature_count // 4)
    max_pairs = _MAX_PAIRS_PER_BATCH["cuda" if device.type == "cuda" else "cpu"]
    return max(1, max_pairs // pairs_per_round)
