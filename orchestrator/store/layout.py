"""Where things lie in a store, and the headers of each key. Everything below STATE is private."""

from pathlib import PurePosixPath

from orchestrator.model.run_id import RunId

STATE = "state/"
PROBE = "state/probe"
FORMAT_MARKER = "state/format.json"
PLANS = "state/plans/"
#: A folder for each day. They are many, so they lie apart from the plans that every run lists.
COMMIT_PLANS = "state/commit-plans/"
PLAN_COPIES = "state/plan-copies/"
COMMITS = "state/commits/"
INTAKE = "state/intake/"
HISTORY = "state/history/"
ALERTS = "state/alerts.json"
SETTINGS = "state/settings.json"
RUN_LIST = "state/run-list.json"
PRUNED = "state/pruned"
SNAPSHOT_USES = "state/snapshot-uses.json"
RECORDS = "state/records/"
RECORD_PACKS = "state/record-packs/"
STAGING = "state/staging/"
SNAPSHOTS = "state/snapshots/"
PROVENANCE_COPIES = "state/provenance/"
COMPILER_CACHE = "state/compiler-cache/"
FILES = "files/"
STATUS = "status/"
CATALOG = "state/catalog/"
INDEX_HEAD = "state/index.json"
REQUESTS = "state/requests/"
JOURNAL_COPIES = "state/journal/"
#: It lies beside `state/`, so that restoring a backup of that does not rewind the index.
JOURNAL = "journal/"
HTML = "whl/"
JSON = "json/"
CONSTRAINTS = "constraints/"
PUBLIC = (HTML, JSON, FILES, CONSTRAINTS, STATUS)

#: What follows a published file's name in that of its provenance.
PROVENANCE_SUFFIX = ".sigstore.json"

# Below an attempt's staging prefix, beside its wheel:
ASSIGNMENT = "assignment.json"
LAUNCH = "launch.json"
OUTCOME = "outcome.json"
LOG = "build.log"


def plans_beside(night: RunId) -> str:
    """The prefix of a run's plan."""
    return f"{COMMIT_PLANS}{night.day}/" if night.purpose.is_frequent else PLANS


def plan(night: RunId) -> str:
    """The key of a run's plan."""
    return f"{plans_beside(night)}{night}.json"


def plan_copy(night: RunId) -> str:
    """The key of the spare copy of a run's plan."""
    return f"{PLAN_COPIES}{night}.json"


def commit_run(night: RunId, commit: str) -> str:
    """The key by which a commit's run is found."""
    return f"{COMMITS}{commit}/{night}"


def records(night: RunId) -> str:
    """The prefix of a run's job records."""
    return f"{RECORDS}{night}/"


def record(night: RunId, job_id: str) -> str:
    """The key of one job's record."""
    return f"{records(night)}{job_id}.json"


def record_pack(night: RunId) -> str:
    """The key of the copy of a large run's job records in one document."""
    return f"{RECORD_PACKS}{night}.json"


def staging(night: RunId, job_id: str, attempt: int | str) -> str:
    """The prefix below which one attempt writes.

    An attempt outside the night (`build`, `bisect`) has a name in place of a number.
    """
    return f"{STAGING}{night}/{job_id}/{attempt}/"


def discarding(night: RunId) -> str:
    """The key that outlasts a run's plan until `discard` has finished."""
    return f"{STATE}discarding/{night}"


def sheet(night: RunId) -> str:
    """The key of what the history remembers of a run."""
    return f"{HISTORY}{night}.json"


def night_pages(night: RunId) -> str:
    """The prefix of a run's pages on the dashboard."""
    return f"{STATUS}nights/{night}/"


def snapshot(digest: str) -> str:
    """The key of a source's snapshot."""
    return f"{SNAPSHOTS}{digest}.tar.gz"


def file(sha256: str, filename: str) -> str:
    """The key of a published file."""
    return f"{FILES}{sha256}/{filename}"


def journal_entry(number: int) -> tuple[str, str]:
    """The keys of an entry of the journal and of its spare copy."""
    return f"{JOURNAL}{number:010}.json", f"{JOURNAL_COPIES}{number:010}.json"


def catalog(project: str) -> str:
    """The key of the checkpoint of a project's catalog."""
    return f"{CATALOG}{project}.json"


def request(note_id: str) -> str:
    """The key that says who asked for a change to the index."""
    return f"{REQUESTS}{note_id}.json"


def project_status(project: str) -> str:
    """The key of a project's public status document."""
    return f"{STATUS}projects/{project}.json"


def constraints(night: RunId | None, variant: str) -> str:
    """The key of a night's constraints file; without a night, that of the latest complete one."""
    return f"{CONSTRAINTS}{night or 'latest'}/{variant}.txt"


_HTML = "text/html; charset=utf-8"
_TEXT = "text/plain; charset=utf-8"
_BY_SUFFIX = {
    ".html": _HTML,
    ".json": "application/json",
    ".txt": _TEXT,
    ".md": _TEXT,
    ".log": _TEXT,
    ".metadata": _TEXT,
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
    ".xml": "application/xml",
    ".atom": "application/atom+xml",
}


def content_type(key: str) -> str:
    """The Content-Type with which a key is served."""
    if key.startswith(JSON):
        # pip and uv refuse a page that is plain application/json.
        return "application/vnd.pypi.simple.v1+json"
    if key.endswith("/"):
        return _HTML
    return _BY_SUFFIX.get(PurePosixPath(key).suffix, "application/octet-stream")


def index_name(address: str) -> str:
    """The file that answers for an address that ends in a slash."""
    return "index.json" if address.startswith(JSON) else "index.html"


def cache_control(key: str) -> str:
    """The Cache-Control with which a key is served."""
    if key.startswith(FILES):
        return "public, max-age=31536000, immutable"
    # A cached page of a need beside a fresh page of its dependent would not install.
    return "no-cache" if key.startswith(PUBLIC) else "no-store"
