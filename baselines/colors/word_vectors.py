"""Word vectors from a pretrained sentence encoder. They are saved as a table, so inference needs no transformer."""

import torch
from torch import Tensor

from refgame.agents.nn.embeddings import PRETRAINED_EMBEDDING_DIM
from refgame.utils.huggingface import load_pretrained

_ENCODER_ID = "sentence-transformers/all-MiniLM-L6-v2"
_GENERAL_WORD_COUNT = 7000  # the first complete words of the encoder's vocabulary, which is sorted by frequency
_BATCH_SIZE = 256


@torch.no_grad()
def compute_pretrained_word_vectors(corpus_words: list[str]) -> tuple[list[str], Tensor]:
    """Return `corpus_words` followed by frequent English words, and their `[word, PRETRAINED_EMBEDDING_DIM]` vectors.

    The vectors are the encoder's embeddings, projected onto the principal components of those of `corpus_words`.
    """
    tokenizer = load_pretrained("AutoTokenizer", _ENCODER_ID)
    model = load_pretrained("AutoModel", _ENCODER_ID)
    subwords = tokenizer.convert_ids_to_tokens(range(tokenizer.vocab_size))
    general_words = [subword for subword in subwords if subword.isascii() and subword.isalpha()][:_GENERAL_WORD_COUNT]
    words = list(dict.fromkeys(corpus_words + general_words))

    embeddings = []
    for start in range(0, len(words), _BATCH_SIZE):
        batch_words = words[start : start + _BATCH_SIZE]
        inputs = tokenizer(batch_words, padding=True, truncation=True, max_length=8, return_tensors="pt")
        hidden_states = model(**inputs).last_hidden_state  # [word, token, feature]
        embeddings.append((hidden_states * inputs.attention_mask[..., None]).sum(1))

    vectors = torch.nn.functional.normalize(torch.cat(embeddings))
    vectors -= vectors[: len(corpus_words)].mean(0)
    covariance = vectors[: len(corpus_words)].T.cov()
    components = torch.linalg.eigh(covariance).eigenvectors[:, -PRETRAINED_EMBEDDING_DIM:]  # the largest come last
    return words, 2 * vectors @ components
