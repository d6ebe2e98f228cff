"""Tell a project the version of its nightly, and see afterwards whether it knows it."""

import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from orchestrator.runner import pyproject, version_files
from orchestrator.runner.place import machine_environment
from orchestrator.runner.version_files import VersionFile, table
from orchestrator.runner.workbench import StopError, Workbench
from orchestrator.system.files import EARLIEST_DATE

#: What a build file mentions, and the variable by which that tool takes a version.
_VARIABLES = {
    r"setuptools[-_]scm|vcs[-_]versioning|hatch[-_]vcs|flit[-_]scm": (
        "SETUPTOOLS_SCM_PRETEND_VERSION_FOR_{name}"
    ),
    # Called like this, setuptools-scm does not know the project's name.
    r"setuptools_scm(\.| import .*)get_version|flit[-_]scm": "SETUPTOOLS_SCM_PRETEND_VERSION",
    r"pdm\.backend": "PDM_BUILD_SCM_VERSION",
    r"poetry[-_]dynamic[-_]versioning": "POETRY_DYNAMIC_VERSIONING_BYPASS",
    r"uv[-_]dynamic[-_]versioning": "UV_DYNAMIC_VERSIONING_BYPASS",
    r"""pbr\s*=\s*True|["']pbr\.build""": "PBR_VERSION",
}
#: The form that versioneer gives its file in an sdist, and believes before it asks git.
_VERSIONEER = """\
import json

version_json = '''
{facts}
'''  # END VERSION_JSON


def get_versions():
    return json.loads(version_json)
"""
_PLAIN_FILES = ("VERSION", "VERSION.txt", "version.txt")
_LARGEST_MODULE = 1_000_000

#: Follows the import test's script. A module's `__getattr__` might do anything, so it is not asked.
REPORT = (
    "; [print('__version__ of', n, 'is', ascii(v)) for n in sys.argv[1:] for v in "
    "[getattr(sys.modules.get(n), '__dict__', {}).get('__version__')] if isinstance(v, str)]"
)
_REPORTED = re.compile(r"^__version__ of (\S+) is '(.{1,100})'\r?$", re.MULTILINE)


@contextmanager
def told(bench: Workbench, dated: Mapping[str, str]) -> Iterator[None]:
    """Write the job's version into its copy of the source, and give the build its variables."""
    variables = dict(dated)
    if bench.settings.tell_version:
        document = pyproject.as_plain(bench.package)
        variables |= _variables(bench)
        _tell_backend(bench, document)
    for name in bench.settings.version_files:
        _write_named(bench, name)
    bench.for_the_build = variables
    try:
        yield
    finally:
        bench.for_the_build = {}


def check(bench: Workbench, wheel: Path, own_modules: list[str], output: str) -> None:
    """Warn if the wheel's modules, by the import test's output, all claim another version."""
    said = {name: text for name, text in _REPORTED.findall(output) if name in own_modules}
    if not said or not bench.settings.tell_version:
        return
    if not any(_is_same(text, bench.job.version) for text in said.values()):
        name, text = next(iter(said.items()))
        bench.warn(
            f"{name}.__version__ is '{text}', and the wheel is {bench.job.version}; "
            f"{_advice(bench, wheel, text)}"
        )


def commit_time(bench: Workbench) -> dict[str, str]:
    """The variable that dates a build by its commit; none for a source without git."""
    commit, env = bench.assignment.source.commit, machine_environment(bench)
    if not commit or not (git := shutil.which("git", path=env["PATH"])):
        return {}
    ask = [git, "log", "--max-count=1", "--no-show-signature", "--format=%ct", commit, "--"]
    said = bench.run(ask, cwd=bench.workspace.source, env=env, capture=True, check=False).stdout
    if not said.strip().isdigit():
        return {}
    return {"SOURCE_DATE_EPOCH": str(max(int(said), EARLIEST_DATE))}


def _variables(bench: Workbench) -> dict[str, str]:
    files = (bench.package / name for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    text = "\n".join(f.read_text("utf-8", errors="replace") for f in files if f.is_file())
    name = bench.job.own_name.upper().replace("-", "_")
    return {
        variable.format(name=name): bench.job.version
        for sign, variable in _VARIABLES.items()
        if re.search(sign, text)
    }


def _tell_backend(bench: Workbench, document: Mapping[str, Any]) -> None:
    package, job = bench.package, bench.job
    if table(document, "tool", "hatch", "version").get("source") == "vcs":
        pyproject.name_for_hatch_vcs(package, job.own_name)
    settings = table(document, "tool", "versioneer") or table(
        version_files.setup_cfg(package), "versioneer"
    )
    if name := settings.get("versionfile_source"):
        commit = bench.assignment.source.commit
        facts = {"version": job.version, "full-revisionid": commit, "dirty": False}
        text = _VERSIONEER.format(facts=json.dumps(facts | {"error": None, "date": None}, indent=1))
        if _is_inside(bench, package / str(name)):
            _save(bench, package / str(name), text.encode())
    elif (file := version_files.of_backend(package, document, job.own_name)) and _is_inside(
        bench, file.path
    ):
        if hazard := version_files.hazard(file, package):
            bench.journal.say(f"{file.path.name} keeps the project's own version: {hazard}")
        else:
            _replace(bench, file)


def _write_named(bench: Workbench, name: str) -> None:
    path, declared = bench.package / name.replace("\\", "/"), bench.assignment.declared
    if bench.job.sdist_job:
        declared = bench.job.public_version
    if not _is_inside(bench, path):
        raise StopError(f"version.write: the source has no file '{name}'", "unknown")
    old, version = path.read_bytes(), bench.job.version.encode()
    if version in old:
        return
    whole = rb"(?<![\d.])" + re.escape(declared.encode()) + rb"(?![\w+-]|\.\w)"
    # A file that assigns the version may mention it elsewhere too, as in "deprecated since 1.0".
    assigned = [f for f in (VersionFile(path, "__version__"), VersionFile(path)) if f.find()]
    if path.suffix == ".py" and assigned:
        _replace(bench, assigned[0])
    elif declared and re.search(whole, old):
        _save(bench, path, re.sub(whole, version, old))
    elif others := assigned or [f for f in [VersionFile(path, None)] if f.find()]:
        _replace(bench, others[0])
    else:
        bench.warn(f"version.write: '{name}' holds neither {declared} nor a __version__ to replace")


def _replace(bench: Workbench, file: VersionFile) -> None:
    found = file.find()
    assert found
    start, end = found.span("version")
    _save(bench, file.path, found.string[:start] + bench.job.version.encode() + found.string[end:])


def _save(bench: Workbench, path: Path, content: bytes) -> None:
    path.write_bytes(content)
    bench.journal.say(f"wrote {bench.job.version} into {_from_package(bench, path)}")


def _is_inside(bench: Workbench, path: Path) -> bool:
    return path.is_file() and path.resolve().is_relative_to(bench.workspace.source.resolve())


def _from_package(bench: Workbench, path: Path) -> str:
    return Path(os.path.relpath(path, bench.package)).as_posix()


def _is_same(text: str, version: str) -> bool:
    """Whether a text spells the job's version, with or without its label.

    The variant's label is ours, so a project need not repeat it.
    """
    with suppress(InvalidVersion):
        return Version(text) in (Version(version), Version(Version(version).public))
    return False


def _advice(bench: Workbench, wheel: Path, claimed: str) -> str:
    for file in _files_that_may_say(bench, wheel):
        if (found := file.find()) and found["version"].decode() == claimed:
            files = [*bench.settings.version_files, _from_package(bench, file.path)]
            line = f"`version.write = {json.dumps(files)}`"
            if hazard := version_files.hazard(file, bench.package):
                return f"{hazard}, so mend that and add {line}, or add `version.tell = false`"
            return f"add {line} to the recipe"
    return (
        'name the file that holds it, as in `version.write = ["version.h"]`, or the variable that '
        'the build reads, as in `build.env.BUILD_VERSION = "{version}"`'
    )


def _files_that_may_say(bench: Workbench, wheel: Path) -> Iterator[VersionFile]:
    """The sources of the wheel's modules that assign a version, and then plain version files."""
    with zipfile.ZipFile(wheel) as archive:
        modules = [
            member.filename
            for member in archive.infolist()
            if member.filename.endswith(".py")
            and member.file_size < _LARGEST_MODULE
            and re.search(rb"(?im)^_*version_* *[:=]", archive.read(member))
        ]
    for name in sorted(modules, key=lambda name: name.count("/")):
        for root in (bench.package, *sorted(bench.package.glob("*/"))):
            yield from (VersionFile(root / name, "__version__"), VersionFile(root / name))
    for folder in (bench.package, bench.workspace.source):
        yield from (VersionFile(folder / name, None) for name in _PLAIN_FILES)
