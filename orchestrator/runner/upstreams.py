"""Download upstream wheels, once per machine."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from orchestrator.model.diagnosis import FailureKind
from orchestrator.model.job import Upstream
from orchestrator.network.urls import local_path
from orchestrator.runner.inputs import Input, save
from orchestrator.runner.variables import public
from orchestrator.runner.workbench import StopError, Workbench
from orchestrator.runner.workspace import cache_root, link_or_copy, remove_tree

_PIECE = 1 << 20
#: Each night brings new files of gigabytes, and none is asked for again.
_KEPT_SECONDS = 3 * 86400


def fetch_upstreams(bench: Workbench) -> list[Input]:
    own = {canonicalize_name(upstream.project): upstream for upstream in bench.job.upstreams}
    inherited = {canonicalize_name(u.project): u for u in bench.assignment.inherited_upstreams}
    return [
        Input(
            project=project,
            version=public(upstream.version),
            file=_fetch(bench, upstream),
            pinned=upstream.pin and project in own,
        )
        for project, upstream in (inherited | own).items()
    ]


def _fetch(bench: Workbench, upstream: Upstream) -> Path:
    file = bench.workspace.folder("inputs") / Path(upstream.filename).name
    cache = cache_root(bench.pool) / "downloads"
    kept = cache / upstream.sha256 if upstream.sha256 and upstream.sha256.isalnum() else None
    bench.journal.say(f"using {upstream.url}")
    if kept:
        with suppress(OSError):
            link_or_copy(kept / file.name, file)
            (kept / "used").touch()
            return file
    _download(bench, upstream, file)
    if kept:
        _forget_unused(cache)
        with suppress(OSError):
            _keep(file, kept, bench.workspace.owner)
    return file


def _keep(file: Path, folder: Path, owner: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "used").touch()
    link_or_copy(file, folder / owner).replace(folder / file.name)


def _forget_unused(cache: Path) -> None:
    for mark in cache.glob("*/used"):
        with suppress(OSError):
            if mark.stat().st_mtime < time.time() - _KEPT_SECONDS:
                remove_tree(mark.parent)


def _download(bench: Workbench, upstream: Upstream, file: Path) -> None:
    again = Retrying(
        retry=retry_if_exception(lambda e: isinstance(e, StopError) and e.kind == "network"),
        stop=stop_after_attempt(3),
        wait=wait_exponential(multiplier=0.5),
        reraise=True,
    )
    found = again(lambda: save(_pieces(upstream.url), file, bench.check))
    if upstream.sha256 not in (None, found):
        raise StopError(
            f"{upstream.filename} has SHA-256 {found}, not {upstream.sha256} as when the night "
            "was planned; its index has replaced the file",
            "dependency",
        )


def _pieces(url: str) -> Iterator[bytes]:
    import requests

    try:
        if path := local_path(url):
            with path.open("rb") as stream:
                yield from iter(lambda: stream.read(_PIECE), b"")
            return
        with requests.get(url, stream=True, timeout=30) as response:
            response.raise_for_status()
            yield from response.iter_content(_PIECE)
    except requests.RequestException as error:
        status = 0 if error.response is None else error.response.status_code
        lasting = 400 <= status < 500 and status not in (408, 429)
        why = f"HTTP {status}" if status else type(error).__name__
        kind: FailureKind = "dependency" if lasting else "network"
        raise StopError(f"could not download {url}: {why}", kind) from None
    except OSError as error:
        raise StopError(f"could not read {url}: {error.strerror}", "dependency") from None
