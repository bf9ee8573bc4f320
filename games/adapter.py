"""The adapter that turns a plain class into a `Game`. The class may have these methods:

    deal(rng) -> list[str]             one round's candidates, target first, sampled only from the NumPy generator `rng`
    features(candidate) -> numbers     the input of networks and environments; None if a table's candidate has none
    picture(candidate) -> PIL.Image    for reports and the study page
    distances(features) -> [n, n]      pairwise distances between n feature rows, for topographic similarity
    on_part(split) -> game             the same game, restricted to its train, dev or test candidates

Only `deal` is required. The optional attributes `name` and `kit` are read too.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from refgame.utils.errors import MAX_CANDIDATES, InputError, annotate_user_exception
from refgame.utils.interning import intern_values

from .base import Game
from .kit import Kit
from .provenance import Provenance
from .renderer import Renderer
from .rng import Dice
from .rounds import Context, Rounds, pad_candidates

# Both are counted in feature values.
_MAX_FEATURE_CACHE_SIZE = 2**23
_CACHE_ENTRY_OVERHEAD = 64


class AdapterRenderer(Renderer):
    """The renderer of a plain class's game."""

    game: GameAdapter

    def get_identifiers(self, name: str) -> list[str]:
        """Return `name` in lower case if the game shows pictures and `name` resembles an id, as `face_03.png` does."""
        has_picture = self.game.prefers_pictures and hasattr(self.game.wrapped_game, "picture")
        if has_picture and re.fullmatch(r"\S*[\d_./]\S*", name):
            return [name.lower()]
        return []


class AdapterProvenance(Provenance):
    """The provenance of the agents of a plain class's game."""

    game: GameAdapter

    def build_origin(
        self, train_context: Context | None = None, validation_context: Context | None = None
    ) -> dict[str, Any]:
        """Return the game's name and its constructor `settings`."""
        return super().build_origin() | {"settings": self.game.settings}


class GameAdapter(Game):
    """A `Game` that delegates to an instance of a plain class, and validates its return values.

    Args:
        game_factory: returns that instance. A Ray worker calls it again, so the instance need not be picklable.
        kit: the game's configuration.
        word_limit: the user's `max_words`, or None.
        default_max_words: the maximum message length of built-in agents if `word_limit` is None.
        settings: the `repr` of each constructor argument that is recorded in a saved agent's origin.
    """

    renderer_class = AdapterRenderer
    provenance_class = AdapterProvenance

    def __init__(
        self,
        game_factory: Callable[[], Any],
        kit: Kit,
        word_limit: int | None,
        default_max_words: int,
        settings: dict[str, str],
    ) -> None:
        self.game_factory = game_factory
        self.wrapped_game = game_factory()
        self.kit = kit
        self.settings = settings
        self.feature_cache: dict[str, np.ndarray] = {}
        class_name = type(self.wrapped_game).__name__
        self.name = getattr(self.wrapped_game, "name", class_name)
        if not callable(getattr(self.wrapped_game, "deal", None)):
            raise InputError(f"{class_name} cannot be a game: it has no method deal(rng)")
        context_size = len(self._sample_candidates(seed=0))
        super().__init__(context_size, word_limit, default_max_words)
        self.prefers_pictures = getattr(self.wrapped_game, "prefers_pictures", Game.prefers_pictures)
        self.is_deterministic = getattr(self.wrapped_game, "is_deterministic", Game.is_deterministic)
        self.is_slow = getattr(self.wrapped_game, "is_slow", Game.is_slow)

    def __reduce__(self) -> tuple:
        return GameAdapter, (self.game_factory, self.kit, self.word_limit, self.max_words, self.settings)

    def deal(self, dice: Dice) -> Rounds:
        """Sample a round for each stream of `dice`, by calling the wrapped `deal` with a generator seeded from it."""
        seeds = dice.fork("context").sample_integers(2**62).tolist()
        candidates, context_sizes = pad_candidates([self._sample_candidates(seed) for seed in seeds])
        context = self.make_context(candidates)
        if hasattr(self.wrapped_game, "features") and not context.features.shape[-1]:
            raise self._make_return_value_error("features", "numbers for every candidate that the game deals", None)
        zeros = torch.zeros(len(dice), dtype=torch.long)
        rounds = Rounds(context, target=zeros, condition=zeros, conditions=self.conditions, sizes=context_sizes)
        return rounds.to(dice.keys.device).shuffle_candidates(dice.fork("order"))

    def on_part(self, split: str) -> Game:
        """Return an adapter for the wrapped game's `on_part(split)`, or `self` if it has no such method."""
        if not hasattr(self.wrapped_game, "on_part"):
            return self
        game_factory = partial(self._call_method, "on_part", split)
        return GameAdapter(game_factory, self.kit, self.word_limit, self.max_words, self.settings)

    def make_context(self, candidates: Sequence[Sequence[str]]) -> Context:
        """Return the context of the names `candidates [round][candidate]`. It has features only if all of them do."""
        unique_names, indices = intern_values(name for names in candidates for name in names)
        ids = torch.tensor(indices).view(len(candidates), -1)
        context = Context(torch.zeros(*ids.shape, 0), ids, unique_names)
        if not hasattr(self.wrapped_game, "features"):
            return context
        feature_rows: list[Any] = [self._get_features(name) for name in unique_names]
        if any(row is None for row in feature_rows):
            return context
        for name, row in zip(unique_names, feature_rows, strict=True):
            if len(row) != len(feature_rows[0]):
                expected = f"as many numbers for {name!r} as for {context.names[0]!r}"
                raise self._make_return_value_error("features", expected, row.tolist())
        unique_features = torch.from_numpy(np.stack(feature_rows))  # [unique candidate, feature]
        return replace(context, features=unique_features[ids])

    def picture(self, name: str) -> Image.Image | None:
        """Return the wrapped game's image of the candidate `name` as RGB on a white background, or None."""
        image = self._call_method("picture", name) if hasattr(self.wrapped_game, "picture") else None
        if image is None:
            return None
        if not isinstance(image, Image.Image):
            raise self._make_return_value_error("picture", "a PIL image", image)
        background = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")

    def distances(self, features: Tensor) -> Tensor:
        """Return the wrapped game's `[n, n]` distances between `features [n, feature]`, or else the default ones."""
        if not hasattr(self.wrapped_game, "distances"):
            return super().distances(features)
        return torch.as_tensor(self._call_method("distances", features.numpy()), dtype=torch.double)

    def _sample_candidates(self, seed: int) -> list[str]:
        """Return the validated candidate names of the round that `seed` determines, with the target first."""
        result = self._call_method("deal", np.random.default_rng(seed))
        names = list(result) if isinstance(result, list | tuple | np.ndarray) else []
        if not 2 <= len(names) <= MAX_CANDIDATES or not all(isinstance(name, str) and name.strip() for name in names):
            expected = f"a list of 2 to {MAX_CANDIDATES} strings that are not empty"
            raise self._make_return_value_error("deal", expected, result)
        return list(map(str, names))

    def _get_features(self, name: str) -> np.ndarray | None:
        """Return the validated and cached float32 `[feature]` array of the candidate `name`, or None if it has none."""
        cached_features = self.feature_cache.get(name)
        if cached_features is not None:
            return cached_features
        result = self._call_method("features", name)
        if result is None:
            return None
        features = np.asarray(result) if isinstance(result, list | tuple | np.ndarray | Tensor) else None
        if (
            features is None
            or features.ndim != 1
            or features.dtype.kind not in "biuf"
            or not np.isfinite(features).all()
        ):
            raise self._make_return_value_error("features", f"a list of finite numbers for {name!r}", result)
        if len(self.feature_cache) * (len(features) + _CACHE_ENTRY_OVERHEAD) > _MAX_FEATURE_CACHE_SIZE:
            self.feature_cache.clear()
        return self.feature_cache.setdefault(name, features.astype(np.float32))

    def _call_method(self, method_name: str, argument: Any) -> Any:
        """Call a method of the wrapped game, and mark any exception as raised by user code."""
        with annotate_user_exception(f"{type(self.wrapped_game).__name__}.{method_name}"):
            return getattr(self.wrapped_game, method_name)(argument)

    def _make_return_value_error(self, method_name: str, expected: str, actual: Any) -> InputError:
        class_name = type(self.wrapped_game).__name__
        return InputError(f"{class_name}.{method_name} must return {expected}; it returned {actual!r:.200}")
