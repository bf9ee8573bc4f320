"""The colour corpora load with their published sizes, and chat logs in their format load too."""

from collections import Counter

import pytest
from helpers import TEST_DATA_DIRECTORY

from refgame.agents.colors.peephole import split_suffix
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.games import InputError, load_corpus
from refgame.games.colors.tokenizer import tokenize_color_message


def summarize_splits(rounds_by_split):
    """Return each split's round count and human accuracy in percent."""
    summaries = {}
    for split, rounds in rounds_by_split.items():
        accuracy = (rounds.choice == rounds.target).double().mean().item()
        summaries[split] = (len(rounds), round(100 * accuracy, 2))
    return summaries


def test_english_corpus_has_the_published_splits(corpus):
    assert summarize_splits(corpus) == {"train": (15_665, 88.62), "dev": (15_670, 90.40), "test": (15_659, 91.07)}
    assert [len(set(rounds.source["game"])) for rounds in corpus.values()] == [316, 317, 315]
    assert corpus["dev"].condition.bincount().tolist() == [5273, 5226, 5171]


@pytest.mark.data("colors")
def test_chinese_corpus_has_the_published_splits(colors):
    actual = summarize_splits(load_corpus(colors, "filteredCorpusChinese.csv"))
    assert actual == {"train": (1419, 84.78), "dev": (1419, 85.91), "test": (1420, 88.59)}


def test_word_vocabulary_has_the_published_size(colors, corpus):
    dataset = MessageDataset.from_rounds(colors, corpus["train"])
    assert len(dataset.get_frequent_words()) == 1011


def test_subword_vocabulary_has_the_published_size(corpus):
    words = [word for text in corpus["train"].said for word in tokenize_color_message(text)]
    subword_counts = Counter(subword for word in words for subword in split_suffix(word))
    assert sum(count >= 2 for count in subword_counts.values()) == 959


def test_chat_log_without_a_split_column_is_split_by_game(colors, tmp_path):
    lines = (TEST_DATA_DIRECTORY / "chat-log-with-split.csv").read_text().splitlines()
    path = tmp_path / "log.csv"
    path.write_text("\n".join(line.rpartition(",")[0] for line in lines))
    rounds_by_split = load_corpus(colors, path)
    assert set(rounds_by_split["dev"].source["game"]) == {"g8"}
    assert set(rounds_by_split["test"].source["game"]) == {"g9"}


def test_chat_log_without_a_target_is_rejected(colors):
    with pytest.raises(InputError, match="row 2: .*clickStatus"):
        load_corpus(colors, TEST_DATA_DIRECTORY / "chat-log-without-target.csv")
