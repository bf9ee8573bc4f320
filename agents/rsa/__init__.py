"""Rational Speech Acts (RSA; Frank & Goodman 2012, Monroe et al. 2017) as wrappers around any agent.

For a message (utterance) u and a target t, the two recursion steps are:

    speaker    S(u | t) ∝ P(u) · L(t | u)^alpha    normalised over the alternatives u, with P(u) ∝ exp(−cost · words(u))
    listener   L(t | u) ∝ P(t) · S(u | t)          normalised over the candidates t

`PragmaticSpeaker` wraps a listener, and `PragmaticListener` wraps a speaker. The wrapped agent is the `partner`, the
innermost agent is the `base`, and the number of wrappers is the `depth`:

    base L0:   S1 = PragmaticSpeaker(L0),    L2 = PragmaticListener(S1),   S3 = PragmaticSpeaker(L2) …
    base S0:   L1 = PragmaticListener(S0),   S2 = PragmaticSpeaker(L1),    L3 = PragmaticListener(S2) …

A speaker cannot normalise over all possible messages, so it normalises over a *set* of alternatives from a `proposer`.
The outermost wrapper computes a batch of rounds in three stages:

1. `generate_alternatives` gets the alternatives, `[round, set, message]`, once for all depths.
2. `build_base_table` runs the base agent on them, which gives a `BaseLogProbs` table,
   `[round, received, set, message, candidate]`. The axis `received` has size 1, until `add_received_messages` makes a
   copy of every set for each message that is to be interpreted or scored.
3. Each wrapper, from the innermost outwards, normalises the table once: a speaker over the axis `message`, and a
   listener over the axis `candidate`. The inner wrappers do so in `apply_recursion_step`.

Only the outermost wrapper has a non-uniform P(t) or, if it is a speaker, a `fluency` term.

Unlike in the papers, the inner wrappers return log ratios to the prior: log S(u | t) / P(u), or log L(t | u) / P(t).
The next normalisation cancels the prior, so the result is the same. But with alpha < 1 the distributions converge to
these priors as the depth grows, and only a ratio preserves the remaining differences in floating point.
"""
