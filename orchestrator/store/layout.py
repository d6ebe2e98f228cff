"""Where things lie in a store. Everything below STATE is private."""

from datetime import date

STATE = "state/"
PLANS = "state/plans/"
RECORDS = "state/records/"
STAGING = "state/staging/"
SNAPSHOTS = "state/snapshots/"
FILES = "files/"
STATUS = "status/"
CATALOG = "state/catalog/"
HTML = "whl/"
JSON = "json/"
CONSTRAINTS = "constraints/"
PUBLIC = (HTML, JSON, FILES, CONSTRAINTS, STATUS)

# Below an attempt's staging prefix, beside its wheel:
ASSIGNMENT = "assignment.json"
OUTCOME = "outcome.json"
LOG = "build.log"


def plan(night: date) -> str:
    return f"{PLANS}{night}.json"


def records(night: date) -> str:
    return f"{RECORDS}{night}/"


def record(night: date, job_id: str) -> str:
    return f"{records(night)}{job_id}.json"


def staging(night: date, job_id: str, attempt: int | str) -> str:
    """An attempt outside the night (`build`, `bisect`) has a name in place of a number."""
    return f"{STAGING}{night}/{job_id}/{attempt}/"


def snapshot(digest: str) -> str:
    return f"{SNAPSHOTS}{digest}.tar.gz"


def file(sha256: str, filename: str) -> str:
    return f"{FILES}{sha256}/{filename}"


def project_status(project: str) -> str:
    return f"{STATUS}projects/{project}.json"


def constraints(night: date | None, variant: str) -> str:
    """Without a night: the latest complete one."""
    return f"{CONSTRAINTS}{night or 'latest'}/{variant}.txt"
