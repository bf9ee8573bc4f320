"""The conversion of KiloGram's annotations to recorded rounds."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from refgame.games.pictures.captions import Caption
from refgame.games.pictures.corpus_reader import PictureCorpusReader
from refgame.games.rounds import Rounds
from refgame.utils.downloads import fetch_file

from .kilogram import ANNOTATIONS_FILE, read_annotations

_ROUNDS_PER_HELD_OUT_ANNOTATION = 10  # in dev and test, as in Ji et al. (2022)


class TangramCorpusReader(PictureCorpusReader):
    """Reads KiloGram's annotations as the default corpus."""

    def resolve_corpus_path(self, corpus: Path | str | None) -> Path:
        """Return the path of `corpus`; for None, that of KiloGram's annotations."""
        return fetch_file(ANNOTATIONS_FILE, self.game.data) if corpus is None else super().resolve_corpus_path(corpus)

    def read_corpus(self, path: Path) -> Rounds:
        """Return rounds for the annotations at `path`, except those of the `dense` split.

        As in the paper's evaluation, the annotations of a round's candidates have distinct descriptions and equally
        many piece labels.
        """
        captions = []
        piece_label_counts = []
        round_counts = []
        for annotation in read_annotations(path):
            split = self.game.split_by_picture[annotation.shape]
            if split != "dense":
                captions.append(Caption(annotation.shape, annotation.shape_description, split))
                piece_label_counts.append(len(annotation.piece_labels))
                round_counts.append(1 if split == "train" else _ROUNDS_PER_HELD_OUT_ANNOTATION)
        rounds = self.build_caption_rounds(captions, "KiloGram", piece_label_counts, round_counts)
        corpus_column = np.full(len(rounds), "KiloGram", dtype=object)
        return replace(rounds, source=rounds.source | {"corpus": corpus_column})
