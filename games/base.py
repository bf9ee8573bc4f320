"""The base class of all games. `adapter.py` implements it for a plain class that only has `deal(rng)`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from refgame.utils.errors import MAX_CANDIDATES, MAX_MODEL_WORDS, InputError, require_range
from refgame.utils.interning import intern_values
from refgame.utils.subclassing import reset_attributes_on_override

from .corpus_reader import CorpusReader
from .kit import DEFAULT_MAX_WORDS, Kit
from .messages import Messages, check_message_length, split_words
from .provenance import Provenance
from .renderer import Renderer
from .rng import Dice
from .rounds import Context, Rounds


class Game(ABC):
    """A referential game. A subclass implements `make_context`, and `draw` or `deal`; the other methods have defaults.

    A candidate's *name* is its id: the string that episode records store, and that tables of rounds can use.

    Args:
        context_size: the number of candidates per round.
        word_limit: the user's `max_words`. Messages are truncated only if it is set.
        usual_words: the maximum message length of built-in agents, in words, if `word_limit` is None.
        data: a directory that contains the game's corpus.

    >>> game, dice = load_game("colors"), Dice.for_episodes(0, range(5))
    >>> game.names(game.deal(dice).context)[0]
    ['#3b64c4', '#7c7e83', '#9fd52a']
    """

    name: str
    kit = Kit()
    conditions: tuple[str, ...] = ("all",)  # the experimental conditions of sampled rounds
    separator = " "  # between the words of a message
    feature_range = (-np.inf, np.inf)  # the lower and upper bound of a feature value
    cluster_unit = "rounds"  # what the ids of `get_cluster_ids` identify, as a plural noun
    prefers_pictures = True  # whether chat models get a candidate's picture by default, if it also has a text
    device: torch.device | str = "cpu"  # computes the features of a table's candidates

    # A game overrides these to customize `renderer`, `corpus_reader` and `provenance`. Those are constructed on each
    # access and must keep no state, so that a copy of a game never has a component that refers to the original.
    renderer_class: type[Renderer] = Renderer
    corpus_reader_class: type[CorpusReader] = CorpusReader
    provenance_class: type[Provenance] = Provenance

    # These describe the sampling code. A subclass that overrides `draw` or `deal` must declare them again.
    is_deterministic = False  # if False, each run first checks that equal seeds give equal rounds
    is_thread_safe = False  # if True, several threads can call `deal` concurrently
    is_slow = True  # if True, batches are sized by duration

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        reset_attributes_on_override(cls, Game, ("draw", "deal"), ("is_deterministic", "is_thread_safe", "is_slow"))

    def __init__(
        self,
        context_size: int,
        word_limit: int | None = None,
        usual_words: int = DEFAULT_MAX_WORDS,
        data: Path | str | None = None,
    ) -> None:
        self.context_size = context_size
        self.word_limit = word_limit
        self.data = data
        self.name = getattr(self, "name", type(self).__name__)
        # Built-in agents generate at most `max_words` words, whereas `word_limit` truncates any agent's messages.
        self.max_words = usual_words if word_limit is None else word_limit
        require_range("context_size", context_size, 2, MAX_CANDIDATES)
        require_range("max_words", self.max_words, 1, MAX_MODEL_WORDS)
        if data and not Path(data).expanduser().is_dir():
            raise InputError(f"data={data} is not a directory")

    @property
    def renderer(self) -> Renderer:
        """Presents candidates and messages to humans, chat models and plain agents."""
        return self.renderer_class(self)

    @property
    def corpus_reader(self) -> CorpusReader:
        """Locates the human corpus, and reads game-specific tables."""
        return self.corpus_reader_class(self)

    @property
    def provenance(self) -> Provenance:
        """Builds and checks the origins of saved agents."""
        return self.provenance_class(self)

    # Sampling

    def draw(self, condition: Tensor, dice: Dice) -> Context:
        """Sample each round's candidates, target first. `condition [round]` holds indices into `conditions`."""
        raise InputError(f"{type(self).__name__} cannot be a game: it has no method draw(condition, dice)")

    def deal(self, dice: Dice) -> Rounds:
        """Sample a round for each stream of `dice`, on its device, with a uniform condition and shuffled candidates."""
        condition = dice.fork("condition").sample_integers(len(self.conditions))
        context = self.draw(condition, dice.fork("context"))
        rounds = Rounds(context, torch.zeros_like(condition), condition, self.conditions)
        return rounds.shuffle_candidates(dice.fork("order"))

    def on_part(self, split: str) -> Game:
        """Return the game restricted to the candidates of `split` (train, dev or test); `self` if it has no splits."""
        return self

    def get_held_out_game(self) -> Game:
        """Return the game that evaluates an agent after it was trained on `on_part("train")`."""
        return self

    def get_cluster_ids(self, rounds: Rounds) -> np.ndarray | None:
        """Return `[round, clustering dimension]` ids that dependent `rounds` share, or None if all are independent."""
        return None

    # Candidates

    @abstractmethod
    def make_context(self, candidates: Sequence[Sequence[Any]]) -> Context:
        """Return the context of `candidates [round][candidate]`, which are results of `parse_candidate`."""

    def parse_candidate(self, cell: str, base_directory: Path | None) -> Any:
        """Return the candidate that the text `cell` denotes, or raise `InputError`.

        `base_directory` is the directory of the table that contains `cell`, or None for an episode record.
        """
        return cell

    def names(self, context: Context) -> list[list[str]]:
        """Return the candidate names of `context` as `[round][candidate]`. `parse_candidate` accepts each of them."""
        return [[context.names[index] for index in row] for row in context.require_ids().tolist()]

    def picture(self, name: str) -> Image.Image | None:
        """Return an image of the candidate `name`, or None if none is available."""
        return None

    def distances(self, features: Tensor) -> Tensor:
        """Return the `[n, n]` perceptual distances between the rows of `features [n, feature]`.

        The default is the Euclidean distance between standardized features, which does not depend on their units.
        """
        centered = features.double() - features.double().mean(0)
        standard_deviation = centered.square().mean(0).sqrt()  # [feature]
        standardized = (centered / standard_deviation).nan_to_num()
        return torch.cdist(standardized, standardized)

    # Messages

    def tokenize(self, text: str) -> list[str]:
        """Split the message `text` into words."""
        return split_words(text)

    def read(self, texts: Sequence[str] | np.ndarray) -> Messages:
        """Tokenize `texts`, one per round, into `[round, 1]` messages that keep their original text."""
        unique_texts, indices = intern_values(texts)
        for text in unique_texts:
            check_message_length(text)
        unique_messages = Messages.from_words(list(map(self.tokenize, unique_texts)), self.separator)
        messages = unique_messages[torch.from_numpy(np.array(indices, np.int64))]
        return replace(messages, written=list(texts))

    # Recorded rounds

    def classify_contexts(self, context: Context) -> np.ndarray:
        """Return the `[round]` condition names of the target-first `context`; "other" where no condition applies."""
        return np.full(len(context), self.conditions[0])

    def get_record_columns(self, rounds: Rounds) -> dict[str, list]:
        """Return the metadata columns that the episode records of `rounds` include; by default `rounds.source`."""
        return {name: column.tolist() for name, column in rounds.source.items()}
