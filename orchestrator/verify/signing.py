"""Sign a provenance statement as a Sigstore bundle, and check one. Needs the extra `provenance`.

Import this module only where it is used: its libraries are optional, and slow to load.
"""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.errors import MissingExtraError, RefusedError, UsageError

try:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec
    from securesystemslib.dsse import Envelope
    from securesystemslib.exceptions import UnverifiedSignatureError
    from securesystemslib.signer import CryptoSigner, Signature, SSlibKey
    from sigstore_models.bundle.v1 import Bundle
except ModuleNotFoundError:
    raise MissingExtraError("Provenance", "provenance") from None

PrivateKey = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey

_BUNDLE = "application/vnd.dev.sigstore.bundle.v0.3+json"
_PAYLOAD = "application/vnd.in-toto+json"
_STATEMENT = "https://in-toto.io/Statement/v1"
_SLSA = "https://slsa.dev/provenance/v1"
_MAKE_ONE = "`openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256` makes one"


class UnknownKeyError(RefusedError):
    """A bundle names a key that is not among those it was checked with."""


def private_key(pem: str) -> PrivateKey:
    """The signing key in PEM text. Raises UsageError."""
    if "ENCRYPTED" in pem:
        raise UsageError(f"the key is encrypted, and one without a password is needed; {_MAKE_ONE}")
    try:
        key = serialization.load_pem_private_key(pem.encode(errors="replace"), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        what = "a public key" if "PUBLIC KEY" in pem else "no sound key in PEM form"
        raise UsageError(f"it is {what}, and a private key is needed; {_MAKE_ONE}") from None
    if not isinstance(key, PrivateKey) or not isinstance(key.curve, ec.SECP256R1):
        raise UsageError(f"it is not an ECDSA P-256 key; {_MAKE_ONE}")
    return key


def public_key(pem: str) -> PublicKey:
    """The public key in PEM text, or that of a private key. Raises UsageError."""
    if "PRIVATE KEY" in pem:
        return private_key(pem).public_key()
    try:
        key = serialization.load_pem_public_key(pem.encode(errors="replace"))
    except (ValueError, UnsupportedAlgorithm):
        raise UsageError("it is no sound public key in PEM form") from None
    if not isinstance(key, PublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise UsageError("it is not an ECDSA P-256 key")
    return key


def fingerprint(key: PublicKey) -> str:
    """What a bundle calls its key: the SHA-256 of the public key in base64, as cosign has it."""
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    digest = hashlib.sha256(key.public_bytes(serialization.Encoding.DER, form))
    return base64.b64encode(digest.digest()).decode()


def sign(key: PrivateKey, filename: str, sha256: str, predicate: Mapping[str, Any]) -> bytes:
    """A bundle that says, under the key's signature, how the file was made."""
    statement = {
        "_type": _STATEMENT,
        "subject": [{"name": filename, "digest": {"sha256": sha256}}],
        "predicateType": _SLSA,
        "predicate": predicate,
    }
    envelope = Envelope(json.dumps(statement, separators=(",", ":")).encode(), _PAYLOAD, {})
    envelope.sign(CryptoSigner(key))
    signed = envelope.to_dict()
    del signed["signatures"][0]["keyid"]  # cosign passes over a signature with an id not its own
    hint = fingerprint(key.public_key())
    bundle = {
        "mediaType": _BUNDLE,
        "verificationMaterial": {"publicKey": {"hint": hint}, "tlogEntries": []},
        "dsseEnvelope": signed,
    }
    return Bundle.from_dict(bundle).to_json().encode() + b"\n"


def check(text: str | bytes, keys: Sequence[PublicKey], filename: str, sha256: str) -> str:
    """Confirm that one of the keys has signed this file's provenance, and return its fingerprint.

    Raises RefusedError if none has, and UsageError if `text` is no bundle.
    """
    bundle = _parsed(text)
    if not (signed := bundle.dsse_envelope):
        raise RefusedError("it holds a plain signature, and no statement")
    message = Envelope(signed.payload, signed.payload_type, {}).pae()
    signer = next(
        (key for key in keys for each in signed.signatures if _has_signed(key, each.sig, message)),
        None,
    )
    if not signer:
        named = bundle.verification_material.public_key
        if named and named.hint in [fingerprint(key) for key in keys]:
            raise RefusedError("it was changed after it was signed")
        raise UnknownKeyError("it was signed with another key")
    subjects = _subjects(signed.payload_type, signed.payload)
    if filename not in subjects:
        raise RefusedError(f"it is that of {', '.join(subjects)}, not of {filename}")
    if subjects[filename] != sha256:
        raise RefusedError(f"the file's SHA-256 is {sha256}, and {subjects[filename]} was signed")
    return fingerprint(signer)


def _parsed(text: str | bytes) -> Bundle:
    try:
        fields = json.loads(text)
        # Sigstore's JSON leaves an empty list out, and the model requires this one.
        fields["verificationMaterial"].setdefault("tlogEntries", [])
        return Bundle.from_json(json.dumps(fields))
    except json.JSONDecodeError as error:
        raise UsageError(f"it is not JSON: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UsageError("it is not a Sigstore bundle") from None


def _has_signed(key: PublicKey, signature: bytes, message: bytes) -> bool:
    """Whether a signature of the message was made with this key.

    An envelope's own `keyid` is not signed, and cosign leaves it out.
    """
    verifier = SSlibKey.from_crypto(key)
    try:
        verifier.verify_signature(Signature(verifier.keyid, signature.hex()), message)
    except UnverifiedSignatureError:
        return False
    return True


def _subjects(payload_type: str, payload: bytes) -> dict[str, str]:
    try:
        statement = json.loads(payload)
        if (payload_type, statement["predicateType"]) == (_PAYLOAD, _SLSA):
            return {str(s["name"]): s["digest"]["sha256"] for s in statement["subject"]}
    except (ValueError, LookupError, TypeError):
        pass
    raise RefusedError("what was signed is not SLSA v1 provenance")
