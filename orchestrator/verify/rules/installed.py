"""The rules on the installed files: `contents`, `run-bit`, `entry-points` and `top-level`."""

import posixpath
import re
import sys
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.model.families import WINDOWS
from orchestrator.model.finding import Finding
from orchestrator.verify.findings import error, warning
from orchestrator.verify.members import Member
from orchestrator.verify.subject import Subject, install_path

_STRAYS = ("test", "tests", "doc", "docs", "example", "examples")
#: Libraries that code builds on. No project is another name for them alone.
_FOUNDATIONS = {"numpy", "scipy", "packaging", "setuptools", "six", "typing-extensions", "wheel"}
_FOR_DEVELOPERS = re.compile(r'extra == "(dev|develop|development|docs?|lint|test|tests|testing)"')
_SCRIPTS = re.compile(r"[^/]+\.data/scripts/")
_MODULE = re.compile(r"(.+?)(\.pyc?|(\.[\w-]+)?\.(so|pyd))")
_SCRIPT_GROUPS = ("[console_scripts]", "[gui_scripts]")


def check(wheel: Subject) -> Iterator[Finding]:
    """Find a wheel that installs nothing, or something that will not run or does not belong."""
    yield from _empty(wheel)
    yield from _run_bits(wheel)
    yield from _entry_points(wheel)
    yield from _top_level(wheel)


def _empty(wheel: Subject) -> Iterator[Finding]:
    if not wheel.info or not all(name.startswith(f"{wheel.info}/") for name in wheel.names):
        return
    is_readable = "requires-dist" not in wheel.parsed_metadata[1]
    if is_readable and not any(_stands_for(wheel, each) for each in wheel.requirements):
        yield error(
            "contents",
            "",
            "installs nothing, and requires nothing that it could stand for",
            found=f"only {wheel.info}",
            expected="a module, a script or data, or a metapackage's requirements",
            fix="Check which packages the backend finds, and that the sdist holds them.",
        )


def _stands_for(wheel: Subject, requirement: Requirement) -> bool:
    """Whether a requirement could be the reason that an empty wheel exists, as a metapackage."""
    name = canonicalize_name(requirement.name)
    if name in wheel.project or wheel.project in name:
        return True
    return name not in _FOUNDATIONS and not _FOR_DEVELOPERS.search(str(requirement.marker))


def _run_bits(wheel: Subject) -> Iterator[Finding]:
    if wheel.promises and all(promise.row is WINDOWS for promise in wheel.promises):
        return
    programs = {name for name, binary, _ in wheel.loaded if binary.role == "program"}
    for member in wheel.files:
        mode = member.entry.attributes >> 16 & 0o777
        if not mode & 0o111 and _is_run(member, programs):
            yield warning(
                "run-bit",
                member.name,
                "is a program that pip installs without its run bit",
                found=f"mode {mode:04o}",
                expected="0755",
                fix="Set the bit before packing, and check the steps that copy or repack it.",
            )


def _is_run(member: Member, programs: set[str]) -> bool:
    if member.name in programs:
        return not re.search(r"\.so(\.|$)", posixpath.basename(member.name))
    return member.is_script and bool(_SCRIPTS.match(member.name))


def _entry_points(wheel: Subject) -> Iterator[Finding]:
    scripts = list(_scripts(wheel.documents.get("entry_points.txt", b"").decode(errors="replace")))
    # A .pth file can put anything on the path.
    if not scripts or any(name.endswith(".pth") for name in wheel.names):
        return
    paths = set(map(install_path, wheel.names))
    modules = {m[1].removesuffix("/__init__") for m in map(_MODULE.fullmatch, paths) if m}
    tops = {path.partition("/")[0] for path in modules}
    elsewhere = {*sys.stdlib_module_names, *(p.replace("-", "_") for p in wheel.dependencies)}
    for script, module in scripts:
        top = module.partition(".")[0]
        if module.replace(".", "/") not in modules and (top in tops or top not in elsewhere):
            yield warning(
                "entry-points",
                f"{wheel.info}/entry_points.txt",
                "has a script whose module is not in the wheel",
                found=f"{script} = {module}"[:200],
                expected="a module that is installed",
                fix="Include the module, or correct the project's scripts.",
            )


def _scripts(text: str) -> Iterator[tuple[str, str]]:
    """The wheel's console and GUI scripts, each with its module.

    `importlib.metadata` is not used, because importing it takes longer than verifying a wheel.
    """
    group = ""
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            group = line
        elif group in _SCRIPT_GROUPS and (match := re.match(r"([^#;=][^=]*)=\s*([\w.]+)", line)):
            yield match[1].strip(), match[2]


def _top_level(wheel: Subject) -> Iterator[Finding]:
    candidates = (name for name in wheel.names if name.startswith(_STRAYS) or ".data/" in name)
    folders = {path.partition("/")[0] for path in map(install_path, candidates) if "/" in path}
    for folder in _STRAYS:
        if folder in folders and folder != wheel.project:
            yield warning(
                "top-level",
                folder,
                "is installed at the top of site-packages, where other projects overwrite it",
                found=f"{folder}/",
                expected="only the project's own packages",
                fix="Exclude it in the backend's package discovery, or move it into the package.",
            )
