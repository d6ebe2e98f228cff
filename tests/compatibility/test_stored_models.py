"""The guard: whatever a stored model has and the release lacks is marked `Since`."""

from dataclasses import make_dataclass
from typing import Annotated, Literal

import pytest
from pydantic import create_model

from orchestrator.model.base import Document
from orchestrator.model.formats import Since
from tests.compatibility.describe import REQUIRED, shape
from tests.compatibility.release import CURRENT

#: The release's name for a document, and ours.
RENAMED = {"Ledger": "AlertState", "_Nights": "_StoredVersions", "_Written": "WrittenPages"}
#: One is stored as `reason`, and the other never.
STORED_OTHERWISE = {"JobRecord.failed_rebuild", "JobRecord.damaged"}
#: A status document is always format 1, and its readers take any word for a state.
ANY_WORD = {"ProjectStatus.targets.state"}


def breaches(where, released, current):
    for key in released.keys() - current.keys() - {"format"}:
        yield f"{where}.{key} is gone, and released stores hold it; keep it under that key"
    for key, field in current.items():
        path, old = f"{where}.{key}", released.get(key)
        if old:
            yield from _changes(path, old, field)
            yield from breaches(path, old["fields"], field["fields"])
        elif path not in STORED_OTHERWISE:
            if not field["marked"] or field["unless"]:
                yield f"{path} is new; declare it as Annotated[T, Since(2)]"
            if field["default"] == REQUIRED:
                yield f"{path} is new, and released stores lack it; give it a default"


def _changes(path, old, new):
    if new["default"] != old["default"]:
        yield (
            f"{path} had the default {old['default']!r} and has {new['default']!r}; defaults are "
            "not stored, so restore it and set the new value where the model is made"
        )
    in_format_1 = new["unless"] if new["marked"] else new["values"]
    if added := [value for value in in_format_1 if old["values"] and value not in old["values"]]:
        yield f"{path} has the new values {added}; mark it Since(2, unless={tuple(old['values'])})"
    if new["values"] and (lost := [v for v in old["values"] if v not in new["values"]]):
        yield f"{path} lacks the values {lost}, and released stores hold them; keep them"
    if old["values"] and not new["values"] and not new["marked"] and path not in ANY_WORD:
        yield f"{path} now takes any value; mark it Since(2, unless={tuple(old['values'])})"


def test_what_the_release_lacks_is_marked_and_no_default_has_changed(release):
    released, current = release.describe("documents"), CURRENT.describe("documents")
    del released["Order"]  # it passes through Temporal, and is never stored
    assert released["Plan"]["jobs"]["fields"]["settings"]["fields"]["build"]["fields"]
    found = []
    for name, fields in released.items():
        name = RENAMED.get(name, name)
        assert name in current, f"the document {name} is gone; if it was renamed, add it to RENAMED"
        found += breaches(name, fields, current[name])
    assert not found, "\n".join(["See orchestrator/model/formats.py.", *found])


def model(**changes):
    fields = {"kind": (Literal["a"], "a")} | changes
    inner = make_dataclass("Inner", [(name, *each) for name, each in fields.items()])
    return shape(create_model("Outer", __base__=Document, items=(tuple[inner, ...] | None, None)))


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"more": (int, 0)}, "items.more is new; declare it as Annotated[T, Since(2)]"),
        ({"kind": (Literal["a", "b"], "a")}, "mark it Since(2, unless=('a',))"),
        ({"kind": (Annotated[Literal["a", "b"], Since(2, unless=("a", "b"))], "a")}, "['b']"),
        ({"kind": (str, "a")}, "now takes any value"),
        ({"kind": (Literal["a"] | None, None)}, "had the default 'a'"),
        ({"more": (Annotated[int, Since(2)], 0)}, None),
        ({"kind": (Annotated[Literal["a", "b"], Since(2, unless=("a",))], "a")}, None),
    ],
)
def test_the_guard_says_what_to_do(changes, advice):
    found = list(breaches("Outer", model(), model(**changes)))
    assert [advice in each for each in found] == ([True] if advice else [])
