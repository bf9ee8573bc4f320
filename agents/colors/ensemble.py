"""The colour game's `best` listener."""

from typing import Any

import torch

from refgame.agents.blends import Blend
from refgame.agents.nn.embeddings import PretrainedWordEmbedding
from refgame.agents.rsa.listener import PragmaticListener

from .listeners import ContrastListener
from .speakers import ContrastSpeaker


class EnsembleListener(Blend):
    """A blend of several `ContrastListener`s and of L1(t | u) ∝ S(u | t), where S is a `ContrastSpeaker`.

    Args:
        listeners: the constructor arguments of each `ContrastListener`.
        speaker: the constructor arguments of the `ContrastSpeaker`.
        known_words: the words that have pretrained vectors. All the listeners share one `table` of these.
    """

    architecture = "ensemble"

    def __init__(self, listeners: list[dict[str, Any]], speaker: dict[str, Any], known_words: list[str]) -> None:
        members = [ContrastListener(**config, known_words=known_words) for config in listeners]
        base_speaker = ContrastSpeaker(**speaker)
        shared_embedding = PretrainedWordEmbedding(known_words)
        for member in members:
            member.reader.embedding.table = shared_embedding
        components = [*members, PragmaticListener(base_speaker, base_speaker, max_words=1)]
        super().__init__(components, torch.full([len(components)], 1 / len(components)))
        self.config = {"listeners": listeners, "speaker": speaker, "known_words": known_words}
        self.members = members
        self.speaker = base_speaker
        self.table = shared_embedding

    def get_shared_weights_agent(self) -> ContrastSpeaker:
        """Return the ensemble's speaker."""
        return self.speaker

    def get_known_words(self) -> list[str]:
        """Return the words in the origin; by default the speaker's words, followed by `known_words`."""
        if origin_words := self.merged_origin.get("words"):
            return origin_words
        return list(dict.fromkeys(self.speaker.config["words"] + self.config["known_words"]))
