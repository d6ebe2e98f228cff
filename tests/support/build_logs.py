"""The logs in tests/triage, each with what its diagnosis must say."""

import io
import tomllib
from dataclasses import dataclass
from pathlib import Path

from orchestrator.triage.diagnose import diagnose_stream

FOLDER = Path(__file__).parents[1] / "triage"


@dataclass(frozen=True)
class Sample:
    name: str
    text: str
    kind: str
    cause: str
    items: tuple
    same: str


def _samples(file):
    for name, case in tomllib.loads((FOLDER / file).read_text("utf-8"))["log"].items():
        text = case.get("text") or (FOLDER / "logs" / f"{name}.log").read_bytes().decode()
        items = tuple(case.get("items", ()))
        yield Sample(name, text, case["kind"], case["cause"], items, case.get("same", name))


SAMPLES = [*_samples("breakages.toml"), *_samples("written.toml")]


def diagnosed(log, **options):
    """The diagnosis of text or bytes."""
    data = log.encode() if isinstance(log, str) else log
    return diagnose_stream(io.BufferedReader(io.BytesIO(data)), **options)
