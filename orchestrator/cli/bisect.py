"""`nightwheel bisect`."""

import re
from pathlib import Path

import typer
from packaging.utils import canonicalize_name

from orchestrator.cli import bisect_view, diff_view, options, working
from orchestrator.cli.context import Context, with_context_and_log
from orchestrator.cli.options import argument, duration, option, repeated
from orchestrator.cli.output import print_result, require_one_format
from orchestrator.errors import UsageError
from orchestrator.model.run_id import RunId
from orchestrator.nightlies import bisect as nightlies
from orchestrator.nightlies.environments import Command, interpreter
from orchestrator.nightlies.indexes import opened
from orchestrator.runs import bisect as commits
from orchestrator.system.interpreters import activated_python


@with_context_and_log
def command(
    context: Context,
    names: list[str] = argument(
        "JOB | NAME...", "One job or, with `--index`, projects to search together by date."
    ),
    run: str | None = option(
        "--run CMD",
        "A shell command that fails with a bad wheel; exit code 125 skips the wheel. "
        "Default: find what broke the job's build.",
    ),
    indexes: list[str] = options.INDEXES,
    good: str | None = option(
        "--good V|REF", "A version, date or commit that works. Default: search backwards."
    ),
    bad: str | None = option("--bad V|REF", "One that fails. Default: the newest."),
    requirements: list[str] = repeated("--with REQ", "Also install this for CMD."),
    files: list[str] = repeated("-r --requirement FILE", "Also install this file's requirements."),
    timeout: float = duration("--timeout", "CMD fails if it takes longer.", "1h"),
    python: str | None = options.PYTHON,
    accelerator: str | None = options.ACCELERATOR,
    run_id: RunId | None = options.RUN,
    here: bool = options.HERE,
    markdown: bool = options.MARKDOWN,
    as_json: bool = options.JSON,
) -> None:
    """Builds commits on the job's pool, and publishes nothing. Exits 1 if nothing is to blame."""
    require_one_format(as_json, markdown)
    if missing := [file for file in files if "://" not in file and not Path(file).is_file()]:
        raise UsageError(f"-r: there is no file '{missing[0]}'")
    asked = None
    if run and run.strip():
        asked = Command(line=run, requirements=requirements, files=files, timeout=timeout)
    elif run is not None or indexes or requirements or files:
        raise UsageError("give the command that fails as --run")
    if asked and (indexes or not context.folder.is_dir()):
        if run_id or here:
            raise UsageError("--date and --here are for a job; on an index, give a date as --bad")
        python = python or activated_python()
        with opened(indexes, python, accelerator) as listed:
            program = interpreter(listed.machine.target.python if python else None)
            found = nightlies.bisect(listed, _projects(names), asked, program, (good, bad))
        target, is_found = str(listed.machine.target), found.verdict == "found"
        document = bisect_view.index_json(found, target)
        blocks = bisect_view.of_index(found, asked.line, target)
    else:
        if names[1:] or python or accelerator:
            raise UsageError("several names, --python and --accelerator need --index")
        config = context.config
        coordinator = working.coordinator_of(context, here=here, stands_in=True)
        result = commits.bisect(coordinator, config, names[0], run_id, (good, bad), asked)
        document, blocks = bisect_view.job_json(result), bisect_view.of_job(result)
        is_found = bool(result.suspects)
    print_result(as_json, document, diff_view.rendered(blocks, markdown=markdown))
    raise typer.Exit(not is_found)


def _projects(names: list[str]) -> list[str]:
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
            raise UsageError(
                f"'{name}' is not a project's name; give versions as --good and --bad, extras as "
                "--with, and for a job the --recipes"
            )
    return list(dict.fromkeys(map(canonicalize_name, names)))
