"""Give a built wheel its nightly version, its pins and its build number.

Whatever was wrong with the wheel stays wrong, so that verification still sees it.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from orchestrator.errors import RefusedError
from orchestrator.model.requirements import as_requirement
from orchestrator.runner.pins import pin_requirements, renamed
from orchestrator.runner.repack import repack
from orchestrator.verify.recordfile import (
    SIGNATURES,
)
from orchestrator.verify.subject import PROFILE_HEADER
from orchestrator.verify.zipformat import ZipError

_OWN_FOLDER = re.compile(r"([^/]+)-[^/-]+\.(dist-info|data)/")


@dataclass(frozen=True)
class Stamped:
    """A stamped wheel, with warnings about the project's bounds that its pins overrode."""

    path: Path
    warnings: tuple[str, ...] = ()


def stamp(
    wheel: Path,
    out_dir: Path,
    *,
    version: str,
    pins: Mapping[str, str],
    build_number: int,
    profile: str | None = None,
    extra_pins: Mapping[str, str] | None = None,
    names: Mapping[str, str] | None = None,
    commit: str | None = None,
    run: str | None = None,
) -> Stamped:
    """Write the stamped wheel into `out_dir`. Build number 0 means no build tag.

    A `profile` is noted in WHEEL, so that a trial build can be kept off the index, and so are
    `commit` and `run`. `extra_pins` replace the bounds in extras, and add no requirement.
    `names` gives the project, and those that it requires, the names that they are published as.
    Raises RefusedError if `wheel` is not a readable wheel.
    """
    out_dir.mkdir(parents=True, exist_ok=True)
    try:
        project = parse_wheel_filename(wheel.name)[0]
        about = {
            "Build": [str(build_number or "")],
            PROFILE_HEADER: [" ".join((profile or "").split())],
            "Nightwheel-Commit": [commit or ""],
            "Nightwheel-Run": [run or ""],
        }
        stamper = _Stamper(project, Version(version), pins, extra_pins or {}, names or {}, about)
        path = out_dir / stamper.filename(wheel.name)
        repack(wheel, path, stamper.edited, stamper.renamed)
    except InvalidWheelFilename as problem:
        raise RefusedError(f"cannot stamp {wheel.name}: {problem}") from None
    except ZipError as problem:
        raise RefusedError(
            f"cannot stamp {wheel.name}: the archive or a member {problem}. "
            "`nightwheel verify` names the member; look at the step that wrote the wheel"
        ) from None
    return Stamped(path, tuple(dict.fromkeys(stamper.warnings)))


class _Stamper:
    """The changes that stamping makes to one wheel. `about` holds the headers for WHEEL."""

    def __init__(
        self,
        project: str,
        version: Version,
        pins: Mapping[str, str],
        extra_pins: Mapping[str, str],
        names: Mapping[str, str],
        about: Mapping[str, list[str]],
    ) -> None:
        self._own_name, self._project = project, names.get(project, project)
        self._version, self._pins, self._about = version, pins, about
        self._extra_pins, self._names = extra_pins, names
        self._stem = f"{self._project.replace('-', '_')}-{version}"
        self._info = f"{self._stem}.dist-info/"
        self._signatures = [self._info + name for name in SIGNATURES]
        self.warnings: list[str] = []

    def filename(self, old: str) -> str:
        return "-".join(filter(None, (self._stem, *self._about["Build"], *old.split("-")[-3:])))

    def edited(self, member: str, read: Callable[[], bytes]) -> bytes | None:
        if member == self._info + "METADATA":
            return self._metadata(read())
        return _with_headers(read(), self._about) if member == self._info + "WHEEL" else None

    def renamed(self, member: str) -> str | None:
        match = _OWN_FOLDER.match(member)
        if match and canonicalize_name(match[1]) == self._own_name:
            member = f"{self._stem}.{match[2]}/{member[match.end() :]}"
        return None if member in self._signatures else member

    def _metadata(self, old: bytes) -> bytes:
        requirements = renamed(_values(old, "Requires-Dist"), self._names)
        pins = {**self._pins_in_extras(requirements), **self._pins}
        if any(map(self._excludes_itself, requirements)):
            pins[self._project] = str(self._version)
        pinned, warnings = pin_requirements(requirements, pins)
        self.warnings += warnings
        name = {"Name": [self._project]} if self._project != self._own_name else {}
        return _with_headers(
            old, {**name, "Version": [str(self._version)], "Requires-Dist": pinned}
        )

    def _pins_in_extras(self, requirements: list[str]) -> dict[str, str]:
        """The versions of those `extra_pins` that the project's extras require.

        Only a need is tested with the wheel and listed before it, so only an extra may pin.
        """
        found = {}
        for requirement in filter(None, map(as_requirement, requirements)):
            name = str(canonicalize_name(requirement.name))
            if name not in self._extra_pins or name in self._pins:
                continue
            if "extra ==" not in str(requirement.marker):
                raise RefusedError(
                    f"the project requires '{requirement}' outside its extras, so the wheel does "
                    f"not install without it; move {name} from `pins` to `needs`"
                )
            found[name] = self._extra_pins[name]
        self.warnings += (
            f"`pins` names {name}, and no extra of the project requires it"
            for name in sorted(self._extra_pins.keys() - found.keys() - self._pins.keys())
        )
        return found

    def _excludes_itself(self, text: str) -> bool:
        """Whether a requirement on the project itself rules out the stamped version.

        An example is `demo[gpu]==1.0; extra == "all"`.
        """
        requirement = as_requirement(text)
        if not requirement or canonicalize_name(requirement.name) != self._project:
            return False
        return not requirement.specifier.contains(self._version, prereleases=True)


def _split(document: bytes) -> tuple[list[bytes], bytes]:
    """The headers, each with its continuation lines, and the rest. `email` would refold them."""
    headers, at = [], 0
    pattern = re.compile(rb"[!-9;-~]+:.*(?:\n[ \t].*)*\n?")
    while match := pattern.match(document, at):
        headers.append(match[0] if match[0].endswith(b"\n") else match[0] + b"\n")
        at = match.end()
    return headers, document[at:]


def _is(header: bytes, name: str) -> bool:
    return header.lower().startswith(f"{name.lower()}:".encode())


def _values(document: bytes, name: str) -> list[str]:
    values = (header.partition(b":")[2] for header in _split(document)[0] if _is(header, name))
    return [
        re.sub(r"\r?\n", "", value.decode(errors="surrogateescape")).strip() for value in values
    ]


def _with_headers(document: bytes, changes: Mapping[str, list[str]]) -> bytes:
    """Each named header is replaced where it first stood, or added last. Empty values are none."""
    headers, rest = _split(document)
    ending = "\r\n" if headers and headers[0].endswith(b"\r\n") else "\n"
    for name, values in changes.items():
        at = next((i for i, header in enumerate(headers) if _is(header, name)), len(headers))
        lines = [f"{name}: {value}{ending}" for value in values if value]
        headers = [header for header in headers if not _is(header, name)]
        headers[at:at] = [line.encode(errors="surrogateescape") for line in lines]
    return b"".join(headers) + rest
