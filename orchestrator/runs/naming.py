"""The files of the index that a person names: by file, by requirement, or by a night's jobs."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from orchestrator.errors import UsageError
from orchestrator.index.changes import project_named
from orchestrator.index.conditions import read_conditions
from orchestrator.index.coverage import without_superseded
from orchestrator.index.journal import read_index
from orchestrator.model.requirements import as_requirement
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import select
from orchestrator.model.target import SDIST_SUFFIX
from orchestrator.runs import run_ids
from orchestrator.store.base import Store


def files_named(store: Store, words: Sequence[str], run_id: RunId | None) -> list[str]:
    """The names of the files that these words mean. Raises UsageError if any word means none."""
    found: list[str] = []
    for word in map(str.strip, words):
        if name := file_name(word):
            found.append(name)
        elif re.search(r"[=<>]", word):
            found += _matching(store, word)
        elif run_id:
            found += _of_jobs(store, word, run_id)
        else:
            raise UsageError(
                f"'{word}' is no wheel's name; give one, or versions such as "
                "'core==1.0.dev20261225', or a selector of jobs with --date"
            )
    return list(dict.fromkeys(found))


def file_name(word: str) -> str | None:
    """The name of the wheel or sdist at a path or URL; None for any other word."""
    name = unquote(word.partition("#")[0]).replace("\\", "/").rpartition("/")[2]
    return name if name.endswith((".whl", ".zip", SDIST_SUFFIX)) else None


def _matching(store: Store, text: str) -> list[str]:
    """The listed files that meet a requirement, less those that a rebuild has replaced."""
    requirement = as_requirement(text)
    if not requirement or requirement.marker or not requirement.specifier:
        raise UsageError(f"'{text}' names no versions; write it like 'core==1.0.dev20261225'")
    index = read_index(store)
    catalog = index[project_named(index.head, requirement.name)]
    files = without_superseded(catalog, (file for file in catalog.files if not file.unlisted))
    found = [
        f.filename for f in files if requirement.specifier.contains(f.version, prereleases=True)
    ]
    if not found:
        raise UsageError(f"no listed file matches '{text}'")
    return found


def _of_jobs(store: Store, selector: str, run_id: RunId) -> list[str]:
    run = run_ids.read_run(store, run_id)
    conditions, found = read_conditions(store, run), []
    for job_id in select([selector], run.jobs):
        record = run.record(run.jobs[job_id])
        condition = conditions[record.id]
        wheel = record.replaces.wheel if record.replaces else condition.wheel
        if wheel and (condition.is_good or condition.stranded or condition.withdrawn == "yanked"):
            found.append(wheel.filename)
    if not found:
        raise UsageError(f"no job that '{selector}' selects has a listed wheel on {run_id}")
    return found
