"""The keys that the site's `[provenance]` table names."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from orchestrator.errors import UsageError
from orchestrator.model.site import ProvenanceSettings
from orchestrator.system.keys import pem_of

if TYPE_CHECKING:
    from orchestrator.verify.signing import PrivateKey, PublicKey

K = TypeVar("K")


def signing_key(settings: ProvenanceSettings) -> PrivateKey:
    """The key that signs. Raises UsageError."""
    from orchestrator.verify import signing

    return _read("provenance.key", settings.key, signing.private_key)


def trusted_keys(settings: ProvenanceSettings) -> list[PublicKey]:
    """The `public-keys`, and that of the signing key if this machine has it. Raises UsageError."""
    from orchestrator.verify import signing

    keys = [
        _read(f"provenance.public-keys[{number}]", setting, signing.public_key)
        for number, setting in enumerate(settings.public_keys, 1)
    ]
    with suppress(UsageError):
        keys.append(signing_key(settings).public_key())
    return keys


def _read(where: str, setting: str, parse: Callable[[str], K]) -> K:
    try:
        return parse(pem_of(setting))
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
