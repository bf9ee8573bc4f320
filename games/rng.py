"""A counter-based random number generator with an independent stream for each episode."""

import math
import zlib
from dataclasses import dataclass

import torch
from torch import Tensor

# SplitMix64's constants (Steele, Lea & Flood 2014), as signed 64-bit integers.
_GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64  # the increment of the counter
_FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9 - 2**64
_SECOND_MULTIPLIER = 0x94D049BB133111EB - 2**64

_TIE_TOLERANCE = 1e-6  # allows for a network's floating-point error


def hash_splitmix64(bits: Tensor) -> Tensor:
    """Return the SplitMix64 hash of each int64 in `bits`."""
    # The masks undo the sign extension of `>>`.
    bits = (bits ^ ((bits >> 30) & (2**34 - 1))) * _FIRST_MULTIPLIER
    bits = (bits ^ ((bits >> 27) & (2**37 - 1))) * _SECOND_MULTIPLIER
    return bits ^ ((bits >> 31) & (2**33 - 1))


def get_argmax_mask(scores: Tensor) -> Tensor:
    """Return a mask of the `scores [round, option]` that equal their row's maximum, up to floating-point error."""
    return scores >= scores.amax(-1, keepdim=True) - _TIE_TOLERANCE


@dataclass(frozen=True)
class Dice:
    """A stateless random number generator with one stream for each round of a batch.

    Each number is a hash of the seed, the episode index and the labels passed to `fork`, so an episode is identical in
    any batch, on any worker and on any device. Repeating a call repeats its result: `fork` for each independent use.

    Args:
        keys: `[round]` int64 stream keys. `Dice.for_episodes(seed, episodes)` creates them.

    >>> batch_dice, single_dice = Dice.for_episodes(0, range(5)), Dice.for_episodes(0, range(3, 4))
    >>> torch.equal(batch_dice.fork("speaker").uniform(2)[3], single_dice.fork("speaker").uniform(2)[0])
    True
    """

    keys: Tensor

    @classmethod
    def for_episodes(cls, seed: int | Tensor, episodes: range | Tensor, device: torch.device | str = "cpu") -> Dice:
        """Return a stream on `device` for each index in `episodes`. `seed` is a scalar or an `[episode]` tensor."""
        if isinstance(episodes, range):
            episodes = torch.arange(episodes.start, episodes.stop, device=device)
        seed_hashes = hash_splitmix64(torch.as_tensor(seed, device=device) + _GOLDEN_GAMMA)
        return cls(hash_splitmix64(seed_hashes + episodes.to(device) * _GOLDEN_GAMMA))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Tensor | slice) -> Dice:
        return Dice(self.keys[rows])

    def fork(self, label: str | int) -> Dice:
        """Return independent streams derived from `label`. Changing a label changes the results of every seed."""
        return Dice(hash_splitmix64(self.keys ^ zlib.crc32(str(label).encode())))

    def select_substream(self, substream_indices: Tensor) -> Dice:
        """Return one substream of each round: the one at `substream_indices [round]` among those of `streams`."""
        return Dice(hash_splitmix64(self.keys + (substream_indices + 1) * _GOLDEN_GAMMA))

    def streams(self, count: int) -> Dice:
        """Return `count` substreams of each round, as a batch of `[round * count]`."""
        return Dice(self._generate_bits(count).flatten())

    def uniform(self, *shape: int) -> Tensor:
        """Sample `[round, *shape]` floats uniformly from the open interval (0, 1)."""
        return ((self._generate_bits(*shape) & (2**23 - 1)) + 0.5) / 2**23

    def sample_integers(self, high: int | Tensor, *shape: int) -> Tensor:
        """Sample `[round, *shape]` integers uniformly from 0 to `high` - 1."""
        return (self._generate_bits(*shape) & (2**62 - 1)) % high

    def sample_permutation(self, count: int) -> Tensor:
        """Sample a permutation of `range(count)` for each round, as `[round, count]`."""
        return self._generate_bits(count).argsort(-1)

    def sample_distinct_integers(self, high: int, count: int) -> Tensor:
        """Sample `[round, count]` integers from 0 to `high` - 1 without replacement, in time independent of `high`."""
        offsets = torch.arange(count, device=self.keys.device)
        # Each sample starts as a rank among the integers that earlier columns left unused.
        samples = self.sample_integers(high - offsets, count)
        for column in range(1, count):
            used_values = samples[:, :column].sort().values  # [round, column]
            unused_counts_below = used_values - offsets[:column]
            samples[:, column] += (unused_counts_below <= samples[:, column, None]).sum(1)
        return samples

    def sample_categorical(self, log_weights: Tensor, count: int = 1) -> Tensor:
        """Sample `[round, count]` indices, with replacement, from the softmax of `log_weights [round, option]`."""
        cumulative_probabilities = log_weights.softmax(-1).cumsum(-1)
        thresholds = self.uniform(count) * cumulative_probabilities[:, -1:]
        return torch.searchsorted(cumulative_probabilities, thresholds)

    def sample_argmax(self, scores: Tensor) -> Tensor:
        """Return the `[round]` argmax of `scores [round, option]`, breaking ties at random."""
        return (get_argmax_mask(scores) * self.uniform(scores.shape[-1])).argmax(-1)

    def _generate_bits(self, *shape: int) -> Tensor:
        """Return the first int64 values of each stream, as `[round, *shape]`."""
        counter = torch.arange(1, math.prod(shape) + 1, device=self.keys.device)
        return hash_splitmix64(self.keys[:, None] + counter * _GOLDEN_GAMMA).view(len(self), *shape)
