"""The structure of `results.json`, which is also that of the return values of `play` and the other tasks.

Each task has one top-level type: `PairResults` (play), `CrossplayResults`, `FitResults`, `TrainingResults`,
`FinetuningResults`, `StudyResults` (serve) and `PaperResults` (reproduce and compare). At run time, all are plain
dictionaries. The file also has `format`, its format version. A rate is a fraction from 0 to 1.
"""

from typing import Any, NotRequired, TypedDict

type Interval = list[float]  # the lower and upper bound of a 95% confidence interval
type SuccessMatrix = dict[str, dict[str, float]]  # speaker -> listener -> success rate
type RepetitionCurve = dict[str, float]  # repetition number -> mean over its rounds
type ChatUsage = dict[str, dict[str, int]]  # role -> each of `USAGE_KEYS` -> count; only roles with a chat model
type PaperResults = dict[str, Any]  # the tables of a paper, or a part of them; each game's baselines define the keys


# Statistics


class RateEstimate(TypedDict):
    """A success rate with its interval."""

    success: float  # the fraction of rounds in which the listener chose the target
    ci95: Interval  # of `success`


class SuccessRate(RateEstimate):
    """A success rate over all rounds and within each condition."""

    by_condition: dict[str, float]  # condition -> success rate; only conditions that have rounds
    ci95_by_condition: dict[str, Interval]  # of `by_condition`


class PairedDifference(TypedDict):
    """The difference between two success rates on the same rounds."""

    difference: float  # this agent's rate minus the baseline's
    ci95: Interval  # of `difference`
    p: float  # the two-sided p-value


class RaterAgreement(TypedDict):
    """How often two raters who received the same round and message chose the same candidate."""

    agreement: float  # the mean over the rounds of the fraction of their pairs of raters who agree
    chance: float  # the expected value of `agreement` if the raters guess
    round_count: int  # the number of rounds with at least two raters
    comparison_count: int  # the trials of the binomial test: one for each rater of a round but its first
    p: float  # of the two-sided binomial test against `chance`


class SeedSummary(TypedDict):
    """One metric over several trainings that differ only in their seed."""

    mean: float  # of `values`
    ci95: Interval | None  # the t interval of `mean`; None if all values are equal
    values: list[float]  # one for each seed


# task=play and task=crossplay


class LanguageMetrics(TypedDict):
    """Metrics of a sample of a speaker's messages. None means undefined for this sample.

    The optional keys are those of the built-in games. A user's game adds its own through `Kit.measures`.
    """

    sample: int  # the number of messages in the sample
    distinct_messages: int  # after tokenization
    entropy_bits: float | None  # of the distribution of messages
    topographic_similarity: float | None  # the rank correlation of target distances with message edit distances
    common_messages: dict[str, int]  # the 10 most frequent messages -> count
    drift: NotRequired[float | None]  # the mean CIEDE2000 distance between a word's mean colour and that of humans
    drift_by_word: NotRequired[dict[str, float]]  # word -> that distance
    misuse: NotRequired[float | None]  # the fraction of `bare_color_words` with a target outside the word's human range
    misuse_by_word: NotRequired[dict[str, float]]  # word -> that fraction
    bare_color_words: NotRequired[int]  # the number of messages that `misuse` is computed from
    posdis: NotRequired[float | None]  # positional disentanglement
    bosdis: NotRequired[float | None]  # bag-of-symbols disentanglement
    length_against_frequency: NotRequired[float | None]  # the correlation of message length with target frequency
    success_without_words: NotRequired[float]  # the success of a listener that knows only the targets' frequencies


class HumanEstimate(TypedDict):
    """A speaker's success with human listeners, estimated from the choices in a corpus."""

    success: float | None  # None if the coverage is too low or too high for an estimate
    ci95: Interval | None  # of `success`
    coverage: float  # the mean importance weight, capped at 1
    rounds: int  # the number of recorded rounds used


class RepetitionCurves(TypedDict, total=False):
    """Means for each repetition of a repeated game."""

    by_repetition: RepetitionCurve  # the success rate
    words_by_repetition: RepetitionCurve  # the words in a message


class HumanCurves(RepetitionCurves):
    """The curves of human pairs, for comparison."""

    source: str  # a citation, or "these games" for the replayed rounds


class EliminationResults(RateEstimate):
    """The success of a listener that excludes the earlier targets of the same repetition."""

    by_repetition: RepetitionCurve  # the success rate


class RepeatedGameResults(RepetitionCurves, total=False):
    """The keys of a pair's results that only repeated games have."""

    games: int  # the number of repeated games
    rounds: int  # the number of rounds in all games
    ruling_out: EliminationResults  # if the schedule allows elimination, and the listener is not human
    peoples_games: HumanCurves  # if the replayed rounds or the game's `Kit` have human curves


class SpeakerResults(TypedDict):
    """The keys of a pair's results that do not depend on the listener."""

    judges: dict[str, float]  # judge -> success rate
    judged_success: float | None  # the minimum of `judges`; None without judges
    judge_scores: dict[str, SuccessRate]  # `judges` with intervals and conditions
    judges_left_out: dict[str, str]  # excluded judge -> reason
    words: float  # the mean number of words in a received message
    cut_messages: int  # messages truncated to `max_words`, or at the token limit of `hf:MODEL`
    language: LanguageMetrics  # of the messages before channel noise
    episodes_per_second: float  # the throughput of the whole evaluation
    interval_over: str  # the unit by which intervals are clustered, such as "games"; "rounds" if they are independent
    people: NotRequired[HumanEstimate]  # with `people=true`
    leaked_messages: NotRequired[int]  # messages that quote a candidate's identifier, if any speaker can
    trials_left_out: NotRequired[dict[str, int]]  # reason -> the excluded trials of a replayed study


class PairMetrics(SuccessRate, SpeakerResults, RepeatedGameResults):
    """The measurements of one speaker with one listener."""

    episodes: int  # rounds, or games if they are repeated and not replayed
    perplexity: float | None  # of the target under the listener; None if it is infinite
    unknown_messages: int  # messages with no word in the listener's vocabulary
    guessed_rounds: int | None  # rounds in which the listener guessed; None for a run resumed from release 0.2.0
    chat: NotRequired[ChatUsage]  # if the evaluation has a chat model
    rounds_outside_corpus: NotRequired[int]  # replayed rounds with candidates unlike an agent's training data, if any


class PairResults(PairMetrics):
    """The results of `task=play`, and of each pair in `task=crossplay`."""

    notes: list[str]  # caveats for the reader
    against_first_speaker: NotRequired[PairedDifference]  # in crossplay, from the first speaker with this listener
    against_first_listener: NotRequired[PairedDifference]  # in crossplay, from the first listener with this speaker


class CrossplayResults(TypedDict):
    """The results of `task=crossplay`."""

    episodes: int  # of each pair
    episodes_per_second: float  # as in `SpeakerResults`
    interval_over: str  # as in `SpeakerResults`
    rounds_outside_corpus: NotRequired[int]  # the maximum over `pairs`, if it is above 0
    notes: list[str]  # those of all pairs, without duplicates
    matrix: SuccessMatrix  # the `success` of each of `pairs`
    pairs: dict[str, dict[str, PairResults]]  # speaker -> listener -> results


# task=fit, task=train and task=finetune


class FitResults(TypedDict):
    """The results of `task=fit`. Log-likelihoods are sums over the rounds, in nats."""

    speaker: NotRequired[str]  # the agent's name, if it was fitted to messages
    listener: NotRequired[str]  # the agent's name, if it was fitted to choices
    rounds: int  # the number of human responses
    fitted: dict[str, float]  # parameter -> maximum likelihood estimate
    fitted_ci95: dict[str, Interval | None]  # of `fitted`; None for a parameter at a bound or not identifiable
    log_likelihood: float  # under `fitted`
    held_out_log_likelihood: float  # cross-validated over clusters
    held_out_ci95: Interval | None  # of `held_out_log_likelihood`; None if there is only one cluster
    lapses: int  # responses to which the agent gives probability 0
    interval_over: str  # as in `SpeakerResults`
    notes: list[str]  # caveats for the reader


class TrainingResults(TypedDict):
    """The results of `task=train`. A recipe may add keys, whose values are numbers or dictionaries of them."""

    model: str  # the value of `model=`
    dev: NotRequired[dict[str, float]]  # metric -> value on the dev split, such as `accuracy` and `perplexity`
    rounds: NotRequired[dict[str, int]]  # split -> round count, for a model trained on a corpus
    notes: NotRequired[list[str]]  # caveats for the reader


class StageResults(PairResults):
    """The evaluation of a pair before or after fine-tuning."""

    human_dev: NotRequired[float]  # the listener's accuracy on human dev messages, if it rehearses on a corpus
    held_out_success: NotRequired[float | None]  # the fraction of held-out candidates identified among all candidates
    held_out_objects: NotRequired[int]  # the number of those held-out candidates


class FinetuningResults(StageResults):
    """The results of `task=finetune`. The inherited keys describe the saved agents."""

    population: NotRequired[SuccessMatrix]  # of all learners, if `population` is above 1
    partners: list[str]  # the listeners that rewarded the speaker
    curve_split: str  # the split on which the learning curves were measured
    scored_split: str  # the split on which these results were measured
    before: StageResults  # the same evaluation of the initial agents
    chosen_after: int  # the training episodes of the saved checkpoint; 0 if the initial agents were kept
    learning_episodes_per_second: float  # the training throughput, without start-up and evaluation


# task=serve


class StudyPairResults(SuccessRate, RepetitionCurves):
    """The results of one speaker-listener pair of a study. It has the curves only if the games are repeated."""

    interval_over: str  # "participants", or "rounds" if there are too few
    episodes: int  # the number of rounds
    participants: int  # the number of participants with a round in this pair
    median_milliseconds: float | None  # the response time in rounds that were presented once; None without any
    rater_agreement: NotRequired[RaterAgreement]  # if several participants listened to the same round and message
    chat: NotRequired[ChatUsage]  # if the partner is a chat model


class ParticipantDifference(PairedDifference):
    """The mean over participants of the difference between their success rates with two speakers."""

    participants: int  # the number of participants who received messages of both


# The number of participants in each status, for one role and counterbalancing order.
OrderCounts = TypedDict(
    "OrderCounts",
    {
        "seat": str,  # the participants' role
        "order": int,  # the counterbalancing order, from 1
        "finished": int,  # completed all rounds
        "playing": int,  # still active
        "dropped out": int,  # timed out
    },
)


class StudyResults(TypedDict):
    """The results of `task=serve`."""

    episodes: int  # the number of recorded rounds
    participants: int  # the number of sessions
    finished: int  # the number of completed sessions
    pairs: dict[str, StudyPairResults]  # by "SPEAKER → LISTENER"
    orders: list[OrderCounts]  # for each role and counterbalancing order
    notes: list[str]  # caveats for the reader
    chat: NotRequired[ChatUsage]  # summed over the partners, if any is a chat model
    first_speaker: NotRequired[str]  # the baseline of `against_first_speaker`, if there are several speakers
    against_first_speaker: NotRequired[dict[str, ParticipantDifference]]  # by speaker, if it has enough participants
