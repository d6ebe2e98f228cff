"""`nightwheel check`."""

import gc
import os
from datetime import timedelta
from pathlib import Path

import typer

from orchestrator.check.api import Question, check
from orchestrator.check.question import Channel
from orchestrator.cli import check_view, options
from orchestrator.cli.options import argument, duration, option, repeated, switch
from orchestrator.cli.output import print_json, require_one_format
from orchestrator.errors import NightwheelError
from orchestrator.system.interpreters import activated_python


def command(
    requirements: list[str] | None = argument(
        "[REQ]...", "Requirements, as pip takes them. Default: the project in this folder.", None
    ),
    files: list[str] = repeated(
        "-r --requirement FILE", "A requirements file or URL, project, lock or script."
    ),
    constraints: list[str] = repeated("-c --constraint FILE", "A constraints file or URL."),
    extras: list[str] = repeated("--extra NAME", "Include this extra of the project or lock."),
    all_extras: bool = switch("--all-extras", "Include every extra."),
    groups: list[str] = repeated("--group NAME", "Include this dependency group."),
    pythons: list[str] = repeated("--python V", "Like 3.9 or 3.14t. Default: the active one."),
    platforms: list[str] = repeated("--platform P", "Like `macosx_arm64`. Default: this one."),
    accelerators: list[str] = repeated("--accelerator A", "Like `cpu`, `cu130` or `rocm7.2`."),
    glibc: str | None = option("--glibc V", "The glibc to assume."),
    musl: str | None = option("--musl V", "The musl to assume."),
    macos: str | None = option("--macos V", "The macOS to assume."),
    indexes: list[str] = options.INDEXES,
    extra_indexes: list[str] = repeated("--extra-index-url URL", "Merge in this index."),
    find_links: list[str] = repeated("-f --find-links URL", "Merge in a folder or page of files."),
    merge_indexes: bool = switch("--merge-indexes", "Take the best from all indexes, as pip does."),
    store: str | None = option("--store FOLDER|s3://…", "Ask this Nightwheel store first."),
    recipes: Path | None = option("--recipes DIR", "Ask the store in this folder's site file."),
    channel: Channel = option("--channel", "The store's channel.", "nightly"),
    no_deps: bool = switch("--no-deps", "Ignore dependencies."),
    pre: bool = switch("--pre", "Count pre-releases on every index."),
    latest: bool = switch("--latest", "Accept only the newest release of each named package."),
    all_latest: bool = switch(
        "--all-latest", "Like `--latest`, for dependencies too; a nightly must be the last night's."
    ),
    allow_sdist: list[str] = repeated("--allow-sdist NAME", "Accept its sdist; `:all:` for any."),
    only_binary: list[str] = repeated("--only-binary NAME", "Refuse its sdist despite `:all:`."),
    baseline: str | None = option("--baseline V", "Ignore what also blocks this Python."),
    max_age: float | None = duration("--max-age", "Refuse a nightly that is older."),
    as_of: str | None = option("--as-of DATE", "Count only files uploaded by that UTC day's end."),
    wait: float | None = duration("--wait", "Keep asking for this long, until the answer is yes."),
    interval: float | None = duration("--interval", "The pause while waiting. Default: it grows."),
    no_cache: bool = switch("--no-cache", "Read and write no cache."),
    verbose: bool = switch("-v --verbose", "Show every blocker and remark in full."),
    markdown: bool = options.MARKDOWN,
    summary: Path | None = option("--summary FILE", "Also write the Markdown to this file."),
    as_json: bool = options.JSON,
) -> None:
    """Names everything that blocks them. Exits 0 for yes, 1 for no, and 3 if it cannot tell."""
    require_one_format(as_json, markdown)
    question = Question(
        requirements=requirements or (),
        files=files,
        constraints=constraints,
        extras=extras,
        all_extras=all_extras,
        groups=groups,
        pythons=pythons or activated_python() or (),
        platforms=platforms,
        accelerators=accelerators,
        glibc=glibc,
        musl=musl,
        macos=macos,
        indexes=indexes,
        extra_indexes=extra_indexes,
        find_links=find_links,
        merge_indexes=merge_indexes,
        store=_store(store, recipes, bool(indexes)),
        channel=channel,
        cache=not no_cache,
        deps=not no_deps,
        pre=pre,
        latest=latest,
        all_latest=all_latest,
        allow_sdist=allow_sdist,
        only_binary=only_binary,
        baseline=baseline,
        max_age=_span(max_age),
        as_of=as_of,
    )
    # Pages are millions of small objects without cycles, which each collection would visit.
    gc.set_threshold(200_000)
    answer = check(question, wait=_span(wait), interval=_span(interval))
    if summary:
        summary.write_text(check_view.as_markdown(answer, verbose) + "\n", encoding="utf-8")
    if as_json:
        print_json(answer.to_json())
    else:
        typer.echo((check_view.as_markdown if markdown else check_view.as_text)(answer, verbose))
    raise typer.Exit({True: 0, False: 1, None: NightwheelError.exit_code}[answer.available])


def _store(store: str | None, recipes: Path | None, has_index: bool) -> str | None:
    """The store to ask, if a flag or the variable names one. `./recipes` alone does not count."""
    if store is not None or has_index:
        return store
    if recipes:
        from orchestrator.cli.context import Context

        return Context(recipes, os.environ.get("NIGHTWHEEL_STORE")).store.location
    return os.environ.get("NIGHTWHEEL_STORE") or None


def _span(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(seconds=seconds)
