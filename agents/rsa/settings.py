"""The RSA settings, and their `rsa.*` keys on the command line."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

from refgame.utils.config import (
    ValidatedSettings,
    expand_role_prefixes,
    flatten_role_settings,
    get_role_settings,
    get_setting_specs,
    make_setting_field,
)
from refgame.utils.errors import MAX_RSA_ALTERNATIVES, InputError

_COUNT_BOUNDS = (1, MAX_RSA_ALTERNATIVES)


@dataclass(frozen=True)
class RSA(ValidatedSettings):
    """The settings of a pragmatic agent. A field that is None takes the default of the game that the agent plays.

    A pragmatic speaker is S(u | t) ∝ exp(alpha · (log L(t | u) + fluency · log S0(u | t)) − cost · words(u)), where
    S0 is the proposer.

    Args:
        alpha: the speaker's rationality (inverse temperature). A higher value favours more informative messages.
        cost: the cost of each word, in nats.
        samples: the number of alternatives that are sampled for each candidate in a set.
        sets: the number of sets of alternatives that a listener averages over.
        fluency: the weight of the proposer's log probability. It applies only to the outermost speaker.
        alternatives: a list of all possible messages, which replaces the proposer and makes RSA exact.
        proposer: the speaker that proposes the alternatives, in any form that `load_speaker` takes.

    >>> load_listener("l2", load_game("colors"), RSA(alpha=2)).settings["alpha"]
    2.0
    """

    alpha: float | None = make_setting_field(
        None, "a pragmatic speaker's rationality", effective_default=1, bounds=(0, 1000), key="rsa.alpha"
    )
    cost: float | None = make_setting_field(
        None, "a pragmatic speaker's cost per word", effective_default=0, bounds=(-100, 100), key="rsa.cost"
    )
    samples: int | None = make_setting_field(
        None, "alternatives for each candidate", effective_default=8, bounds=_COUNT_BOUNDS, key="rsa.samples"
    )
    sets: int | None = make_setting_field(
        None, "sets of alternatives for a listener", effective_default=8, bounds=_COUNT_BOUNDS, key="rsa.sets"
    )
    fluency: float | None = make_setting_field(
        None, "weight of the proposer's log probability", effective_default=0, bounds=(0, 100), key="rsa.fluency"
    )
    alternatives: list[str] | None = make_setting_field(None, "all messages, as [hat,glasses]", key="rsa.alternatives")
    proposer: Any = make_setting_field(
        None, "the speaker that proposes alternatives", effective_default="the base's own, else s0", key="rsa.proposer"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alternatives is None:
            return
        texts = _parse_alternatives(self.alternatives)
        if self.fluency:
            raise InputError(
                f"rsa.fluency={self.fluency} needs a proposer's probabilities, but rsa.alternatives replaces the "
                "proposer: set only one of them"
            )
        object.__setattr__(self, "alternatives", texts)

    def merge_with_defaults(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """Return each field but `proposer`: its value if that is set, else from `defaults`, else the global one."""
        global_defaults = {spec.field_name: spec.effective_default for spec in get_setting_specs(RSA).values()}
        overrides = {name: value for name, value in vars(self).items() if value is not None}
        values = global_defaults | dict(defaults) | overrides
        del values["proposer"]
        return values


def _parse_alternatives(alternatives: Any) -> list[str]:
    """Validate `alternatives` and return it as a list of strings. A set is sorted, so that runs are reproducible."""
    if isinstance(alternatives, Set):
        texts = sorted(alternatives, key=str)
    elif isinstance(alternatives, Iterable) and not isinstance(alternatives, str):
        texts = list(alternatives)
    else:
        texts = []
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        raise InputError(f"rsa.alternatives must be a list of messages, not {alternatives!r:.100}")
    if len(texts) > MAX_RSA_ALTERNATIVES:
        raise InputError(f"rsa.alternatives has {len(texts):,} messages; the limit is {MAX_RSA_ALTERNATIVES:,}")
    return list(map(str, texts))


_ROLE_SETTING_SPECS = {spec.field_name: spec for spec in get_setting_specs(RSA).values()}
RSA_SETTING_SPECS = expand_role_prefixes(_ROLE_SETTING_SPECS)  # by the key after `rsa.`: `alpha`, `speaker.alpha` …


def flatten_rsa_settings(rsa: RSA | Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the values that are set in `rsa`, by their keys in `RSA_SETTING_SPECS`."""
    if not isinstance(rsa, RSA | Mapping | None):
        raise InputError(f"rsa must be an RSA(...) or a dictionary such as {{'alpha': 2}}, not {rsa!r}")
    values = vars(rsa) if isinstance(rsa, RSA) else rsa
    return flatten_role_settings(values or {}, RSA_SETTING_SPECS, "RSA setting")


def get_role_rsa_settings(flat_settings: Mapping[str, Any], role: str) -> tuple[RSA, Any]:
    """Return the settings and the proposer (None if unset) of `role`, from a result of `flatten_rsa_settings`."""
    role_settings = get_role_settings(flat_settings, role)
    proposer = role_settings.pop("proposer", None)
    return RSA(**role_settings), proposer
