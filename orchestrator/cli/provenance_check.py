"""What `verify --key` adds: is this the file whose provenance the key has signed?"""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import RefusedError, UsageError
from orchestrator.store.layout import PROVENANCE_SUFFIX
from orchestrator.system.files import sha256_of
from orchestrator.system.keys import read_small
from orchestrator.verify import signing


@dataclass(frozen=True)
class Verdict:
    """Whether a file's provenance holds, and the sentence that says so or why not."""

    ok: bool
    message: str


def verdicts(files: list[Path], provenance: Path | None, key_file: Path) -> list[Verdict]:
    """A verdict for each file. Without `provenance`, each one's lies beside it.

    Raises UsageError for what cannot be read.
    """
    if provenance and len(files) > 1:
        raise UsageError(f"--provenance is for one file, and {len(files)} were given")
    pem = read_small(key_file)
    try:
        key = signing.public_key(pem)
    except UsageError as error:
        raise UsageError(f"--key {key_file}: {error}") from None
    return [_verdict(f, provenance or f.with_name(f.name + PROVENANCE_SUFFIX), key) for f in files]


def _verdict(file: Path, provenance: Path, key: signing.PublicKey) -> Verdict:
    bundle = read_small(provenance)
    try:
        signer = signing.check(bundle, [key], file.name, sha256_of(file))
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except UsageError as error:
        raise UsageError(f"{provenance}: {error}") from None
    except RefusedError as error:
        return Verdict(False, str(error))
    return Verdict(True, f"signed with the key {signer}")
