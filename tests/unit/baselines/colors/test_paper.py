"""The training recipe of Monroe et al. (2017)."""

import torch

from refgame.baselines.colors.paper import train_paper_listener
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.maximum_likelihood import predict_log_probs
from refgame.experiments.supervised.settings import TrainingOverrides
from refgame.experiments.supervised.trainer import use_torch_seed
from refgame.utils.checkpoint_store import NULL_CHECKPOINT_STORE


def test_paper_listener_depends_on_the_padding_length(colors, corpus):
    dataset = MessageDataset.from_rounds(colors, corpus["train"][:256])
    with use_torch_seed(0):
        listener = train_paper_listener(dataset, dataset, TrainingOverrides(epochs=1), NULL_CHECKPOINT_STORE)
    log_probs = predict_log_probs(listener, dataset)
    assert torch.equal(predict_log_probs(listener, dataset), log_probs)

    listener.reader.length = 2 * int(dataset.packed_messages.lengths.max())  # adds padding, and truncates nothing
    assert (predict_log_probs(listener, dataset) - log_probs).abs().max() > 0
