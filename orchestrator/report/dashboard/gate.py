"""The gate between a run and all that `status/` shows of it.

Pages and documents are made from a copy of the run, in which all text is withheld unless it is
named here. So a field that is added later is private until somebody decides otherwise.
"""

import copy
import re
import tempfile
from collections.abc import Hashable
from dataclasses import is_dataclass, replace
from functools import cache
from operator import is_
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_type_hints

from orchestrator.index.conditions import ProjectFiles
from orchestrator.model.attempt import Outcome, TestResult, Wheel
from orchestrator.model.base import Value
from orchestrator.model.finding import Diagnosis, Finding
from orchestrator.model.job import AxisValue, Job, Obstacle, SecondSource, Source, Upstream
from orchestrator.model.outline import Change
from orchestrator.model.plan import (
    Commit,
    Plan,
    PlannedRecipe,
    PlannedRelease,
    Refusal,
    Revision,
    Run,
    Skipped,
)
from orchestrator.model.record import Action, Attempt, JobRecord, Rebuild
from orchestrator.model.settings import Settings
from orchestrator.model.text import TextValue
from orchestrator.report.history import Inputs, Sheet
from orchestrator.report.overview import Overview

T = TypeVar("T")
V = TypeVar("V", bound=Value)

WITHHELD = (
    "Commit subjects, messages, log excerpts and names are not public. "
    "`details = true` under `[dashboard]` in the site file shows them."
)
_NOT_PUBLIC = "(not public)"

#: The fields whose text is public: names that the site chose, versions, hashes and hints.
_PUBLIC: dict[type, str] = {
    Plan: "commit",
    PlannedRecipe: "project version",
    PlannedRelease: "versions",
    Revision: "id asks decides",
    Skipped: "id reason",
    Commit: "sha",
    Source: "digest ref commit subdirectory",
    SecondSource: "digest ref commit into",
    Settings: "unpinned",
    Job: "recipe needs publish_as project version served_by pins names",
    AxisValue: "name value",
    Upstream: "project version filename url index sha256",
    Obstacle: "name",
    JobRecord: "id",
    Attempt: "pool awaits queued_on",
    Rebuild: "revision",
    Outcome: "compared_with gpu_archs dependencies toolchain image",
    Change: "topic removed added",
    Wheel: "filename sha256 pins",
    TestResult: "name pool image",
    Diagnosis: "hint signature",
    Finding: "fix value",
    Sheet: "projects published_as marks",
    Inputs: "sources commit settings packages toolchain image",
}
#: What stands for the text of other fields, where `_NOT_PUBLIC` would not read well.
_INSTEAD: dict[tuple[type, str], Any] = {
    (Plan, "notes"): (),
    (Commit, "subject"): "",
    (Action, "by"): "somebody",
    (Action, "reason"): "",
    (Rebuild, "by"): "somebody",
    (Rebuild, "reason"): "",
    (Rebuild, "ref"): None,
    (Refusal, "source"): "another commit",
    (Refusal, "detail"): "of a failed job or changed dependencies",
    (JobRecord, "reason"): "",
    (JobRecord, "failed_rebuild"): "the rebuild gave no wheel, and the earlier one stays",
    (JobRecord, "stranded"): "pins what its upstream has deleted",
    (Outcome, "reason"): "",
    (Outcome, "outline"): None,
    (Outcome, "subject"): None,
    (Outcome, "inputs"): None,
    (TestResult, "reason"): "",
    (Diagnosis, "cause"): "",
    (Diagnosis, "excerpt"): "",
    (Diagnosis, "items"): (),
    (Finding, "message"): "the wheel breaks this rule.",
}
#: Installers need a named upstream's address as it is, and marks hold only versions and digests.
_AS_THEY_ARE = {(Upstream, "url"), (Upstream, "index"), (Sheet, "marks")}
_AS_THEY_ARE |= {(JobRecord, "from_upstreams"), (Inputs, "from_upstreams")}

_NAME = r"""[^\s/\\:'"`,;()<>]+"""
_FOLDERS = re.compile(
    # From the root, also right after a compiler's flag; from far above; and on Windows
    rf"(?:file://|(?<![\w./\\~*%}}\]+-])|(?<=-[BFILo])|(?<=-isystem))"
    rf"(?:/(?:home|Users)/{_NAME}(?!{_NAME}|/)|(?:/{_NAME})+/)"
    rf"|(?:\.\./){{2,}}(?:{_NAME}/)*"
    rf"|(?:file:///|\b|(?<=[-/]I))[A-Za-z]:(?:[/\\]{_NAME}(?: {_NAME})*|\\)*[/\\](?!/)"
)


def without_paths(text: str) -> str:
    """The text with each of a machine's paths cut down to its last name: `…/core.c`."""
    if "/" not in text and "\\" not in text:
        return text
    for folder in _spaced_folders():
        text = text.replace(folder, folder.replace(" ", "_"))
    return _FOLDERS.sub("…/", text)


@cache
def _spaced_folders() -> list[str]:
    """Those of this machine's usual folders whose end no pattern could tell."""
    folders = map(str, (Path.cwd(), tempfile.gettempdir(), Path("~").expanduser()))
    return [folder for folder in folders if " " in folder]


class Gate:
    """Makes the public copy of a run. With `details` it takes out only the machines' paths."""

    def __init__(self, details: bool) -> None:
        self._details = details
        self._copies: dict[Hashable, tuple[Any, Any]] = {}
        self._last_outcome: tuple[Outcome | None, Outcome | None] = None, None

    def __call__(self, overview: Overview) -> Overview:
        """The overview as the public may see it."""
        run, history = overview.run, overview.history
        records = {name: self._cached(name, record) for name, record in run.records.items()}
        public = Overview(
            Run(self._cached(Plan, run.plan), records),
            [self._cached(sheet.night, sheet) for sheet in history.stored],
            {name: self._files(files) for name, files in overview.listings.items()},
            tonight=self._copy(history.tonight),
        )
        public.withheld = None if self._details else WITHHELD
        return public

    def _files(self, files: ProjectFiles) -> ProjectFiles:
        """A catalog is public already, but not who asked for its changes."""
        public = copy.copy(files)
        public.action = cache(lambda note: self._copy(files.action(note)))
        return public

    def _cached(self, key: Hashable, value: T) -> T:
        """Most of a run is the same from one update to the next."""
        original, copied = self._copies.get(key, (None, None))
        if original is not value and original != value:
            copied = self._copy(value)
        self._copies[key] = value, copied
        return cast("T", copied)

    def _copy(self, value: Any, instead: str | None = _NOT_PUBLIC) -> Any:
        """`instead` stands for the value's own text; None if that is public.

        What has nothing to withhold is shared, since a second copy of a large run is large.
        """
        if isinstance(value, str):
            return without_paths(value) if instead is None else value and instead
        if isinstance(value, dict):
            table = {key: self._copy(each, instead) for key, each in value.items()}
            return value if all(map(is_, table.values(), value.values())) else table
        if isinstance(value, tuple | list | frozenset | set):
            items = tuple(self._copy(each, instead) for each in value)
            return value if isinstance(value, tuple) and all(map(is_, items, value)) else items
        if isinstance(value, Upstream) and not value.public_index:
            value = value.replace(url="", index="")
        if isinstance(value, Outcome):  # a record has it twice, as an attempt's and as `made`
            if (last := self._last_outcome)[0] is not value:
                last = self._last_outcome = value, self._model(value)
            return last[1]
        if isinstance(value, Value):
            return self._model(value)
        if _is_record(type(value)):
            return replace(value, **self._fields(value, set(vars(value))))
        return value

    def _model(self, value: V) -> V:
        # A default is no secret, and most fields have theirs.
        changed = self._fields(value, value.model_fields_set)
        return value.replace(**changed) if changed else value

    def _fields(self, value: Any, names: set[str]) -> dict[str, Any]:
        kind: type = type(value)
        found = {}
        for name, is_public in _fields_with_text(kind).items():
            if name in names and (text := getattr(value, name)):
                instead = _INSTEAD.get((kind, name), _NOT_PUBLIC)
                if is_public or self._details:
                    found[name] = self._copy(text, None)
                else:
                    found[name] = instead and self._copy(text, instead)
        return {name: new for name, new in found.items() if new is not getattr(value, name)}


@cache
def _fields_with_text(kind: Any) -> dict[str, bool]:
    """The fields that can hold free text, at any depth, and whether their own is public."""
    if issubclass(kind, Value):
        types = {name: field.annotation for name, field in kind.model_fields.items()}
    else:
        types = get_type_hints(kind)
    return {
        name: name in _PUBLIC.get(kind, "").split()
        for name, annotation in types.items()
        if _holds_text(annotation) and (kind, name) not in _AS_THEY_ARE
    }


def _holds_text(annotation: Any) -> bool:
    """Numbers, times, targets and the words of a `Literal` do not."""
    is_text = annotation in (str, Any, object) or _is_record(annotation)
    return is_text or any(map(_holds_text, get_args(annotation)))


def _is_record(kind: Any) -> bool:
    if not isinstance(kind, type) or issubclass(kind, TextValue):
        return False
    return is_dataclass(kind) or issubclass(kind, Value)
