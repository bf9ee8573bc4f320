"""Definitions of the field's terms. A report includes those that it uses; docs/glossary.md is generated from all."""

import re

from refgame.games import Game

from .layout import RunSummary

GLOSSARY = {
    "referential game": "A speaker sees some candidates and describes one. A listener sees them too, and picks one.",
    "target": "The candidate that the speaker must describe. The others are distractors.",
    "context": "All the candidates of a round.",
    "episode": "One round of a game, or with repetitions, one pair's whole game.",
    "success": "The share of rounds in which the listener picked the target.",
    "interval": "The brackets after a figure, in which the true value lies with 95% confidence.",
    "condition": "A kind of round, such as an easy or a hard one.",
    "judge": "A listener that shares no training data with the players, and never gives a reward. It is a model too.",
    "literal": "Going by what the words mean, with no thought of why the speaker chose them.",
    "pragmatic": "Thinking about the other player: what will they understand, or why did they say that?",
    "RSA": "Rational Speech Acts: a way to make a pragmatic agent by having it imagine a simpler partner.",
    "alternative": "Another message that the speaker could have sent. RSA compares a message with these.",
    "proposer": "The speaker from which RSA draws its alternatives.",
    "l0": "The literal listener. It scores how well each candidate fits the message.",
    "s0": "The base speaker. It describes the target without asking how a listener will take it.",
    "s1": "The pragmatic speaker. Of several alternatives, it says the one that l0 would understand most surely.",
    "l1": "A listener that asks for which candidate s0 would most likely have said this.",
    "l2": "The pragmatic listener. It asks for which candidate s1 would most likely have said this.",
    "tuned": "The speaker s0 after fine-tuning.",
    "adaptive": "An agent that learns its partner's words in the course of a game.",
    "alpha": "How strongly an RSA speaker prefers the clearer message. At 0 it does not care.",
    "cost": "How much an RSA speaker dislikes each further word.",
    "corpus": "Rounds that people have played. Models learn from train, are chosen on dev, and are scored on test.",
    "dev": "The part of the data on which models are compared while they are made. They do not learn from it.",
    "epoch": "One pass over all the training data.",
    "supervised": "Trained to imitate examples, such as people's messages.",
    "fine-tuning": "Training an agent further by rewarding it for success.",
    "validator": "An agent that gives no reward, and picks the moment of a fine-tuning that is kept.",
    "repetition": "A stretch of a pair's game in which each candidate is the target once.",
    "perplexity": "Among how many candidates the listener is torn, in effect. 1 means sure and right.",
    "log-likelihood": "The logarithm of the probability that a model gives to what people did.",
    "paired lead": "How much more often one agent succeeds than another on the same rounds. "
    "p is the chance of so large a gap between equal agents.",
    "entropy": "How varied the messages are. It is 0 if they are all the same.",
    "topographic": "From −1 to 1: how far similar targets get similar messages.",
    "posdis": "From 0 to 1: how far each place in a message stands for one attribute.",
    "bosdis": "From 0 to 1: how far each word stands for one attribute, wherever it comes.",
}


def find_glossary_terms(summary: RunSummary, game: Game) -> dict[str, str]:
    """Return the definitions, from `GLOSSARY` and the kit of `game`, of the terms that occur in `summary`."""
    texts = [summary.headline, *summary.paragraphs, *summary.notes, *(chart.title for chart in summary.charts)]
    for table in summary.tables:
        texts += [table.title, table.note, *table.header, *(row[0] for row in table.rows)]
    if any("literal" in episode for episode in summary.episode_sample.episodes.values()):
        texts.append("literal pragmatic RSA alternative")  # the terms on the episode cards
    text = " ".join(texts)
    if re.search(r"\bs1\b", text):
        text += " l0"  # the definition of s1 refers to it
    definitions = {**GLOSSARY, **game.kit.terms}
    return {term: definition for term, definition in definitions.items() if _has_term(text, term)}


def _has_term(text: str, term: str) -> bool:
    """Return whether `term` or its plural occurs in `text` as a word, ignoring case."""
    return re.search(rf"(?i)(?<![\w-]){re.escape(term)}s?\b", text) is not None
