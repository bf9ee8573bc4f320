"""The tangram game's recipes for `task=train`: its listeners, its speaker and its judge."""

from collections import defaultdict
from typing import Any, cast

import torch

from refgame.agents.tangrams.listeners import ShapeListener, load_pretrained_word_vectors
from refgame.agents.tangrams.word_vectors import WORD_VECTOR_DIM
from refgame.baselines.pictures.recipes import train_caption_speaker, train_contrastive_model
from refgame.experiments.supervised.maximum_likelihood import TrainingConfig
from refgame.experiments.supervised.recipes import CorpusSplits, TrainingJob
from refgame.experiments.supervised.settings import TrainingOverrides
from refgame.games.tangrams.game import TangramGame
from refgame.games.tangrams.kilogram import read_annotations
from refgame.utils.io import write_tensors

from .features import compute_word_vectors

_MEMBER_CONFIG = TrainingConfig(epochs=20, batch_size=512, learning_rate=0.002, weight_decay=0.1)
_DESCRIPTIONS_PER_SHAPE = 10  # a few shapes have an eleventh, which the judge ignores


def train_l0(job: TrainingJob, corpus: Any, overrides: TrainingOverrides) -> dict[str, Any]:
    """Train and save a single listener on `corpus`, with the frozen word vectors of the pretrained listener."""
    embedding_table = load_pretrained_word_vectors(job.game)
    splits = CorpusSplits.from_job(job, corpus)
    listener = ShapeListener(embedding_table.vocabulary.words[1:], splits.train.context.features.shape[-1])
    listener.table = embedding_table
    return _train_and_save_listener(listener, job, splits, overrides)


def train_best(job: TrainingJob, corpus: Any, overrides: TrainingOverrides) -> dict[str, Any]:
    """Train and save an ensemble of five listeners on `corpus`, with word vectors that are computed with SigLIP."""
    game = cast(TangramGame, job.game)
    splits = CorpusSplits.from_job(job, corpus)
    piece_words = []  # from the labels of the training shapes' pieces
    for annotation in read_annotations(game.corpus_reader.resolve_corpus_path(None)):
        if game.split_by_picture[annotation.shape] == "train":
            piece_words += [word for label in annotation.piece_labels for word in game.tokenize(label)]
    corpus_words = list(dict.fromkeys(splits.train.get_frequent_words(min_count=1) + piece_words))
    words, vectors = compute_word_vectors(corpus_words, WORD_VECTOR_DIM, job.device)
    listener = ShapeListener(words, splits.train.context.features.shape[-1], members=5)
    listener.table.set_vectors(vectors)
    return _train_and_save_listener(listener, job, splits, overrides)


def _train_and_save_listener(
    listener: ShapeListener, job: TrainingJob, splits: CorpusSplits, overrides: TrainingOverrides
) -> dict[str, Any]:
    """Train each ensemble member of `listener` separately, save the listener, and return its dev metrics."""
    overrides.reject_best_epoch()
    listener.to(job.device)
    message_embeddings = listener.table(splits.train.messages)[:, 0]  # [round, width]
    config = _MEMBER_CONFIG.apply_overrides(overrides)
    for member_number, member in enumerate(listener.members, 1):
        member_store = job.checkpoint_store.with_prefix(f"member{member_number}")
        train_contrastive_model(member, member, message_embeddings, splits.train, config, checkpoint_store=member_store)
    return splits.save_and_evaluate_agent(listener.eval(), job, words=None)


def train_s0(job: TrainingJob, corpus: Any, overrides: TrainingOverrides) -> dict[str, Any]:
    """Train and save a caption speaker on `corpus`."""
    splits = CorpusSplits.from_job(job, corpus)
    speaker = train_caption_speaker(splits, overrides, job.checkpoint_store)
    return splits.save_and_evaluate_agent(speaker, job)


def build_judge(job: TrainingJob) -> dict[str, Any]:
    """Write the judge's `names.safetensors`, which has the embedded human descriptions of the dev and test shapes.

    `bags` is `[shape, description, width]`. `row_of_shape` maps each of the game's shapes to its row there, or to −1.
    """
    game = cast(TangramGame, job.game)
    descriptions_by_shape = defaultdict(list)
    for annotation in read_annotations(game.corpus_reader.resolve_corpus_path(None)):
        if game.split_by_picture[annotation.shape] in ("dev", "test"):
            descriptions_by_shape[annotation.shape].append(annotation.shape_description)
    shape_count = len(descriptions_by_shape)
    texts = [text for descriptions in descriptions_by_shape.values() for text in descriptions[:_DESCRIPTIONS_PER_SHAPE]]
    embedding_table = load_pretrained_word_vectors(game)
    embeddings = embedding_table(game.read(texts)).view(shape_count, _DESCRIPTIONS_PER_SHAPE, -1)

    shape_indices = game.index_photos(list(descriptions_by_shape))
    row_by_shape = torch.full([len(game.photos)], -1).index_copy(0, shape_indices, torch.arange(shape_count))
    write_tensors(job.output_directory / "names.safetensors", {"bags": embeddings.half(), "row_of_shape": row_by_shape})
    return {"shapes": shape_count}
