"""The conversion of a table of captions to recorded rounds."""

from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from refgame.games.corpus_reader import CorpusReader
from refgame.games.datasets.table import Table
from refgame.games.rounds import Rounds
from refgame.utils.errors import InputError
from refgame.utils.regions import split_region

from .captions import (
    Caption,
    find_caption_table,
    has_captions,
    has_explicit_splits,
    read_captions,
    sample_caption_contexts,
)

if TYPE_CHECKING:
    from .game import PictureGame


class PictureCorpusReader(CorpusReader):
    """Reads a table of captions as a corpus, with sampled distractors."""

    game: PictureGame

    def resolve_corpus_path(self, corpus: Path | str | None) -> Path:
        """Return the path of `corpus`; for None, that of the collection's caption table."""
        table_path = corpus or find_caption_table(self.game.collection_path)
        if table_path is None:
            raise InputError("there are no captions: name their table with corpus=, or put captions.csv in photos=")
        return super().resolve_corpus_path(table_path)

    def is_custom_table(self, columns: list[str]) -> bool:
        """Return whether `columns` are those of a caption table."""
        return has_captions(columns)

    def read_custom_table(self, table: Table, is_corpus: bool = False) -> Rounds:
        """Return one round per caption of `table`, with other pictures of the table as distractors.

        If `is_corpus`, each round is assigned a split, and its distractors are from that split.
        """
        captions = read_captions(table, self.game)
        splits: dict[str, str] = {}
        if is_corpus:
            splits = self.game.assign_splits(captions)
            # Prefer the collection's splits, so that recorded and sampled rounds hold out the same pictures.
            if self.game.collection_path and not has_explicit_splits(captions):
                splits = self._find_collection_splits(splits) or splits
        captions = [Caption(caption.picture, caption.text, splits.get(caption.picture)) for caption in captions]
        return self.build_caption_rounds(captions, table.name)

    def _find_collection_splits(self, names: Collection[str]) -> dict[str, str] | None:
        """Return the split that the photo of each of `names` has in the collection, or None if one is not in it."""
        split_by_file = {split_region(name)[0]: split for name, split in self.game.split_by_picture.items()}
        file_by_name = {name: split_region(name)[0] for name in names}
        if not split_by_file.keys() >= set(file_by_name.values()):
            return None
        return {name: split_by_file[file_name] for name, file_name in file_by_name.items()}

    def build_caption_rounds(
        self,
        captions: Sequence[Caption],
        source_name: str,
        strata: Sequence[Hashable] = (),
        round_counts: Sequence[int] = (),
    ) -> Rounds:
        """Return recorded rounds in which each caption is the message, and its picture the target.

        Args:
            captions: the captions. Distractors are pictures of other captions of the same split.
            source_name: identifies `captions` in error messages.
            strata: if not empty, one key per caption, which its distractors must also share.
            round_counts: the number of rounds for each caption; by default 1.
        """
        splits = [caption.split for caption in captions]
        groups = list(zip(splits, strata or [None] * len(captions), strict=True))
        content_ids = [self.game.get_content_id(caption.picture) for caption in captions]
        texts = [caption.text for caption in captions]
        round_counts = round_counts or [1] * len(captions)
        contexts = sample_caption_contexts(content_ids, texts, groups, self.game.context_size, round_counts)
        target_indices = [caption_indices[0] for caption_indices in contexts]
        target_splits = [splits[index] for index in target_indices]

        empty_splits = set(splits) - set(target_splits)
        if empty_splits:
            split = empty_splits.pop()
            description = f"{split} pictures" if split else "pictures"
            raise InputError(
                f"context_size={self.game.context_size} is too large: "
                f"{source_name} has too few {description} with distinct captions"
            )

        picture_indices = self.game.index_photos([caption.picture for caption in captions])  # [caption]
        context = self.game.make_context_from_indices(picture_indices[torch.tensor(contexts)])
        zeros = torch.zeros(len(contexts), dtype=torch.long)  # the target is first, and there is one condition
        messages = np.array([texts[index] for index in target_indices], dtype=object)
        source = {"split": np.array(target_splits, dtype=object)} if target_splits[0] else {}
        skipped_count = len(captions) - len(set(target_indices))
        left_out = {"are captions with too few others to be distractors": skipped_count} if skipped_count else {}
        return Rounds(context, zeros, zeros, self.game.conditions, messages, source=source, left_out=left_out)
