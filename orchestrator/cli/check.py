"""`nightwheel check`: is there a wheel yet, and what blocks it?"""

import gc
import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.check.api import Question, check
from orchestrator.check.question import Channel
from orchestrator.cli import check_view
from orchestrator.cli.options import JsonOption, flag
from orchestrator.cli.output import print_json
from orchestrator.errors import NightwheelError, UsageError, parsed

Words = list[str] | None


def command(
    requirements: Annotated[
        Words,
        typer.Argument(
            metavar="[REQ]...",
            help="Requirements, as pip takes them. Default: the project in this folder.",
        ),
    ] = None,
    files: Annotated[
        Words,
        flag(
            "-r --requirement",
            "FILE",
            "A requirements file or its URL, a project, a lock or a script.",
        ),
    ] = None,
    constraints: Annotated[
        Words, flag("-c --constraint", "FILE", "A constraints file or its URL.")
    ] = None,
    extras: Annotated[Words, flag("--extra", "NAME", "An extra of the project or lock.")] = None,
    all_extras: Annotated[bool, flag("--all-extras", None, "Every extra of it.")] = False,
    groups: Annotated[Words, flag("--group", "NAME", "A dependency group.")] = None,
    pythons: Annotated[Words, flag("--python", "V", "3.9, 3.14t. Default: this one.")] = None,
    platforms: Annotated[
        Words, flag("--platform", "P", "manylinux_x86_64, macosx_arm64. Default: this one.")
    ] = None,
    accelerators: Annotated[Words, flag("--accelerator", "A", "cpu, cu130, rocm7.2.")] = None,
    glibc: Annotated[str | None, flag("--glibc", "V", "The glibc to assume.")] = None,
    musl: Annotated[str | None, flag("--musl", "V", "The musl to assume.")] = None,
    macos: Annotated[str | None, flag("--macos", "V", "The macOS to assume.")] = None,
    indexes: Annotated[
        Words,
        flag(
            "-i --index --index-url",
            "URL",
            "An index, in place of the one that pip or uv uses, which is 'default'. "
            "The first that has a project answers for it. {variant} takes the accelerator.",
        ),
    ] = None,
    extra_indexes: Annotated[
        Words, flag("--extra-index-url", "URL", "A further index, merged with the others.")
    ] = None,
    find_links: Annotated[
        Words, flag("-f --find-links", "URL", "A folder or a page of files, merged likewise.")
    ] = None,
    merge_indexes: Annotated[
        bool, flag("--merge-indexes", None, "Take the best from all indexes, as pip does.")
    ] = False,
    store: Annotated[
        str | None, flag("--store", "FOLDER|s3://…", "A Nightwheel store, as the first index.")
    ] = None,
    recipes: Annotated[
        Path | None, flag("--recipes", "DIR", "Ask the store that this folder's site file names.")
    ] = None,
    channel: Annotated[Channel, typer.Option(help="The store's channel.")] = "nightly",
    no_deps: Annotated[bool, flag("--no-deps", None, "Ask only about those named.")] = False,
    pre: Annotated[bool, flag("--pre", None, "Count pre-releases on every index.")] = False,
    latest: Annotated[
        bool, flag("--latest", None, "Only the newest release of those named will do.")
    ] = False,
    all_latest: Annotated[
        bool,
        flag("--all-latest", None, "The same for dependencies, and of a nightly only tonight's."),
    ] = False,
    allow_sdist: Annotated[
        Words, flag("--allow-sdist", "NAME", "Accept its sdist; :all: accepts any.")
    ] = None,
    only_binary: Annotated[
        Words, flag("--only-binary", "NAME", "Refuse its sdist even so. The default is :all:.")
    ] = None,
    baseline: Annotated[
        str | None, flag("--baseline", "V", "Leave out what blocks this Python too.")
    ] = None,
    max_age: Annotated[str | None, flag("--max-age", "2d", "Fail on an older nightly.")] = None,
    as_of: Annotated[
        str | None, flag("--as-of", "DATE", "Answer as at the end of that day, in UTC.")
    ] = None,
    wait: Annotated[
        str | None, flag("--wait", "6h", "Ask again until the answer is yes, for this long.")
    ] = None,
    interval: Annotated[
        str | None, flag("--interval", "5m", "The pause while waiting. Default: it grows.")
    ] = None,
    no_cache: Annotated[bool, flag("--no-cache", None, "Read and write no cache.")] = False,
    verbose: Annotated[bool, flag("-v --verbose", None, "Add every side remark.")] = False,
    markdown: Annotated[bool, flag("--markdown", None, "Print the result as Markdown.")] = False,
    summary: Annotated[
        Path | None, flag("--summary", "FILE", "Also write the Markdown to this file.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether requirements install from wheels, and name everything that blocks them.

    Flags for Pythons, platforms, accelerators, indexes and files repeat. Exits with 0 for yes,
    1 for no, and 3 when it could not tell.
    """
    if markdown and as_json:
        raise UsageError("choose one of --markdown and --json")
    question = Question(
        requirements=requirements or (),
        files=files or (),
        constraints=constraints or (),
        extras=extras or (),
        all_extras=all_extras,
        groups=groups or (),
        pythons=pythons or (),
        platforms=platforms or (),
        accelerators=accelerators or (),
        glibc=glibc,
        musl=musl,
        macos=macos,
        indexes=indexes or (),
        extra_indexes=extra_indexes or (),
        find_links=find_links or (),
        merge_indexes=merge_indexes,
        store=_store(store, recipes, bool(indexes)),
        channel=channel,
        cache=not no_cache,
        deps=not no_deps,
        pre=pre,
        latest=latest,
        all_latest=all_latest,
        allow_sdist=allow_sdist or (),
        only_binary=only_binary or (),
        baseline=baseline,
        max_age=_duration("--max-age", max_age),
        as_of=as_of,
    )
    # Pages are millions of small objects without cycles, which each collection would visit.
    gc.set_threshold(200_000)
    answer = check(
        question, wait=_duration("--wait", wait), interval=_duration("--interval", interval)
    )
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


def _duration(name: str, text: str | None) -> timedelta | None:
    if text is None:
        return None
    from orchestrator.model.base import parse_duration

    return timedelta(seconds=min(parsed(name, parse_duration, text), 1e10))
