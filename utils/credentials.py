"""Keeps the credentials that a user's game takes as settings out of the files that a run stores."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

_CREDENTIAL_KEY_PATTERN = re.compile(r"(.*_)?(key|password|secret|token)", re.IGNORECASE)
_HASH_PREFIX = "sha256:"


def is_credential_key(key: str) -> bool:
    """Return whether a setting named `key`, such as `api_key`, probably holds a credential."""
    return _CREDENTIAL_KEY_PATTERN.fullmatch(key) is not None


def hash_credentials(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with each credential replaced by a short hash, which still shows whether it has changed."""
    hashed_settings = dict(settings)
    for key, value in settings.items():
        if is_credential_key(key) and not str(value).startswith(_HASH_PREFIX):
            hashed_settings[key] = _HASH_PREFIX + hashlib.sha256(str(value).encode()).hexdigest()[:8]
    return hashed_settings
