"""Download upstream wheels, once per machine."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from orchestrator.errors import UnreachableError, UsageError
from orchestrator.model.job import Upstream
from orchestrator.network.index_settings import load_settings
from orchestrator.runner.inputs import Input, save
from orchestrator.runner.variables import public
from orchestrator.runner.workbench import StopError, Workbench
from orchestrator.runner.workspace import cache_root
from orchestrator.system.files import link_or_copy, trim_cache

#: A cancellation is noticed between pieces, so a silent server delays it by this many seconds.
_LONGEST_SILENCE = 30
#: Each night brings new files of gigabytes, and none is asked for again.
_KEPT_DAYS = 3


def fetch_upstreams(bench: Workbench) -> list[Input]:
    """The wheels of the job's upstreams and of its needs' upstreams, in the workspace."""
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
            os.utime(kept)
            return file
    _download(bench, upstream, file)
    if kept:
        trim_cache(cache.glob("*"), _KEPT_DAYS)
        with suppress(OSError):
            link_or_copy(file, kept / bench.workspace.owner).replace(kept / file.name)
    return file


def _download(bench: Workbench, upstream: Upstream, file: Path) -> None:
    from orchestrator.network.fetch import AnswerError, Fetcher

    try:
        settings = load_settings()
        settings = replace(settings, timeout=min(settings.timeout, _LONGEST_SILENCE))
        with Fetcher(settings, cache=False, check=bench.check) as fetcher:
            fetcher.admit_own_indexes()
            write = partial(save, file=file, check=bench.check)
            found = fetcher.stream(upstream.url, write, index=upstream.index)
    except AnswerError as error:
        reason = _wants_password(upstream, error.status) if error.status in (401, 403) else error
        raise StopError(str(reason), "dependency") from None
    except UnreachableError as error:
        raise StopError(str(error), "network") from None
    except UsageError as error:
        raise StopError(f"cannot download {upstream.url}: {error}", "dependency") from None
    if upstream.sha256 not in (None, found):
        raise StopError(
            f"{upstream.filename} has SHA-256 {found}, not {upstream.sha256} as when the night "
            "was planned; its index has replaced the file",
            "dependency",
        )


def _wants_password(upstream: Upstream, status: int) -> str:
    return (
        f"cannot read {upstream.url}: HTTP {status}; this machine has no valid password for it. "
        "A recipe's password is not sent to workers: put it in the .netrc of the user that "
        f"builds, as `machine {urlsplit(upstream.url).hostname} login USER password PASSWORD`"
    )
