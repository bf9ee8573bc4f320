"""`MessageDataset`, which stores messages without padding."""

import pandas as pd

from refgame.experiments.supervised.dataset import MessageDataset
from refgame.games import read_rounds


def test_one_long_message_does_not_pad_the_others(colors):
    messages = ["a " * 1000] + ["red"] * 9999
    frame = pd.DataFrame({"target": "red", "distractor1": "blue", "message": messages})
    dataset = MessageDataset.from_rounds(colors, read_rounds(colors, frame))

    assert dataset.packed_messages.tokens.numel() < 12_000
    assert dataset.get_frequent_words() == ["red", "a"]
    batch_token_counts = [batch.messages.tokens.numel() for batch in dataset.iter_batches(64)]
    assert sum(batch_token_counts) < 80_000
    chunk_token_counts = [chunk.messages.tokens.numel() for _, chunk in dataset.iter_chunks_by_context_size(10_000)]
    assert max(chunk_token_counts) <= 2**22
