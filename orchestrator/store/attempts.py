"""An attempt's assignment, outcome and logs, in its staging folder.

A folder outlives its attempt: after `discard` or a restored backup another attempt gets the same
one, and a runner that was cut off may still write there. So no outcome gets a wheel listed
unless it has come through `outcome_of`.
"""

from orchestrator.model.attempt import ALSO, DEVICE_TESTS, Assignment, Outcome, Subject
from orchestrator.store import documents, layout
from orchestrator.store.base import Store
from orchestrator.text.logs import log


def store_assignment(store: Store, assignment: Assignment) -> None:
    """Store the assignment, in the place of any earlier one in its folder."""
    documents.write(store, assignment.staging + layout.ASSIGNMENT, assignment)


def read_assignment(store: Store, staging: str) -> Assignment | None:
    """The assignment that was last given for a staging folder."""
    return documents.read(store, staging + layout.ASSIGNMENT, Assignment)


def is_assigned(store: Store, staging: str, subject: Subject | None) -> bool:
    """Whether the folder's assignment is the one that an outcome with this subject answers."""
    stored = read_assignment(store, staging)
    return stored is not None and stored.subject == subject


def outcome_of(store: Store, assignment: Assignment) -> Outcome | None:
    """The outcome in the assignment's folder, if it names the same inputs, wheel and store."""
    found = documents.read(store, assignment.staging + layout.OUTCOME, Outcome)
    if found and found.subject != assignment.subject:
        log.info("ignoring the outcome of another assignment", attempt=assignment.staging)
        return None
    return found


def outcome_at(store: Store, staging: str) -> Outcome | None:
    """The outcome of a folder's stored assignment; None if either is missing."""
    assignment = read_assignment(store, staging)
    return outcome_of(store, assignment) if assignment else None


def prefixes_of_tests(store: Store, staging: str) -> list[str]:
    """The staging folders of an attempt's further tests that have begun, and of its device test."""
    below = staging + ALSO
    names = {entry.key.removeprefix(below).partition("/")[0] for entry in store.list(below)}
    return [*(f"{below}{name}/" for name in sorted(names)), staging + DEVICE_TESTS]


def log_keys(store: Store, staging: str) -> list[str]:
    """The build's log, and those of the tests of its staged wheel. Some may not exist."""
    return [prefix + layout.LOG for prefix in (staging, *prefixes_of_tests(store, staging))]
