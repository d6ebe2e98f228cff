"""Give a built wheel its nightly version, its pins and its build number.

Whatever was wrong with the wheel stays wrong, so that verification still sees it.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from orchestrator.errors import RefusedError
from orchestrator.model.requirements import as_requirement, readable_requirements
from orchestrator.model.tags import split_variant_label
from orchestrator.runner.acceptance.bundled import restamped_sbom
from orchestrator.runner.acceptance.repack import repack
from orchestrator.verify.archive import SIGNATURES, ZipError
from orchestrator.verify.subject import PROFILE_HEADER

_OWN_FOLDER = re.compile(r"([^/]+)-[^/-]+\.(dist-info|data)/")


def renamed(requirements: Iterable[str], names: Mapping[str, str]) -> list[str]:
    """The requirements, with each project of `names` under the name that it is published as."""
    found = []
    for text in requirements:
        requirement = as_requirement(text)
        if requirement and (name := names.get(canonicalize_name(requirement.name))):
            requirement.name = name
            found.append(str(requirement))
        else:
            found.append(text)
    return found


def pin_requirements(
    requirements: Iterable[str], pins: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """Replace the bounds on pinned projects with their exact versions.

    Returns the requirements in order, then the pins that none of them names; and warnings.
    Extras and markers are kept. A requirement that cannot be read is left for its reader to refuse.
    """
    versions = {canonicalize_name(name): Version(version).public for name, version in pins.items()}
    unnamed = dict(versions)
    pinned, warnings = [], []
    for text in requirements:
        requirement = as_requirement(text)
        if not requirement or (name := canonicalize_name(requirement.name)) not in versions:
            pinned.append(text)
            continue
        unnamed.pop(name, None)
        if requirement.url or not requirement.specifier.contains(versions[name], prereleases=True):
            warnings.append(f"the pin {name}=={versions[name]} overrides the project's '{text}'")
        requirement.url, requirement.specifier = None, SpecifierSet(f"=={versions[name]}")
        pinned.append(str(requirement))
    return pinned + [f"{name}=={unnamed[name]}" for name in sorted(unnamed)], warnings


@dataclass(frozen=True)
class Stamped:
    """A stamped wheel, with warnings about the project's bounds that its pins overrode.

    `narrowed` has, by project, each requirement of the project's own that a pin has replaced.
    """

    path: Path
    warnings: tuple[str, ...]
    narrowed: dict[str, str]


def _project_of(wheel: Path) -> str:
    if split_variant_label(wheel.name)[1]:
        raise RefusedError(f"{wheel.name} has a PEP 825 variant label; build it without one")
    try:
        return parse_wheel_filename(wheel.name)[0]
    except InvalidWheelFilename as problem:
        raise RefusedError(f"cannot stamp {wheel.name}: {problem}") from None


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
    epoch: int | None = None,
    folder: Path | None = None,
    made_with: Collection[str] = (),
) -> Stamped:
    """Write the stamped wheel into `out_dir`. Build number 0 means no build tag.

    A `profile` is noted in WHEEL, so that a trial build can be kept off the index, and so are
    `commit` and `run`. `extra_pins` replace the bounds in extras, and add no requirement.
    `names` gives the project, and those that it requires, the names that they are published as.
    Every member is dated `epoch`, and a bill of materials no longer names the build's `folder`.
    Its requirements on the projects that it was `made_with` get its own version.
    Raises RefusedError if `wheel` is not a readable wheel.
    """
    own_name = _project_of(wheel)
    names, version = names or {}, str(Version(version))
    project = names.get(own_name, own_name)
    stem, build = f"{project.replace('-', '_')}-{version}", str(build_number or "")
    info = f"{stem}.dist-info/"
    about = {
        "Build": [build],
        PROFILE_HEADER: [" ".join((profile or "").split())],
        "Nightwheel-Commit": [commit or ""],
        "Nightwheel-Run": [run or ""],
    }
    warnings: list[str] = []
    narrowed: dict[str, str] = {}
    path = out_dir / "-".join(filter(None, (stem, build, *wheel.name.split("-")[-3:])))

    def metadata(old: bytes) -> bytes:
        requirements = renamed(_values(old, "Requires-Dist"), names)
        required = {canonicalize_name(each.name) for each in readable_requirements(requirements)}
        together = {name: version for name in made_with if name in required and name != project}
        requirements = pin_requirements(requirements, together)[0]
        optional = {name: v for name, v in (extra_pins or {}).items() if name not in pins}
        in_extras, unused = _pins_in_extras(requirements, optional)
        all_pins = {**in_extras, **pins}
        if any(_rules_out(text, project, version) for text in requirements):
            all_pins[project] = version
        pinned, overridden = pin_requirements(requirements, all_pins)
        warnings.extend([*unused, *overridden])
        narrowed.update(_narrowed(requirements, pins))
        name = {"Name": [project]} if project != own_name else {}
        return with_headers(old, {**name, "Version": [version], "Requires-Dist": pinned})

    def edited(member: str, read: Callable[[], bytes]) -> bytes | None:
        if member == info + "METADATA":
            return metadata(read())
        if member.startswith(info + "sboms/"):
            text = read().replace(bytes(folder), b"/build") if folder else read()
            return restamped_sbom(text, own_name, path.name) or text
        return with_headers(read(), about) if member == info + "WHEEL" else None

    def moved(member: str) -> str | None:
        match = _OWN_FOLDER.match(member)
        if match and canonicalize_name(match[1]) == own_name:
            member = f"{stem}.{match[2]}/{member[match.end() :]}"
        return None if member in (info + name for name in SIGNATURES) else member

    out_dir.mkdir(parents=True, exist_ok=True)
    try:
        repack(wheel, path, edited, moved, epoch)
    except ZipError as problem:
        raise RefusedError(
            f"cannot stamp {wheel.name}: the archive or a member {problem}. "
            "`nightwheel verify` names the member; look at the step that wrote the wheel"
        ) from None
    return Stamped(path, tuple(dict.fromkeys(warnings)), narrowed)


def _narrowed(requirements: Iterable[str], pins: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for each in readable_requirements(requirements):
        name = canonicalize_name(each.name)
        if name in pins and each.specifier != f"=={Version(pins[name]).public}":
            yield name, str(each)


def _pins_in_extras(
    requirements: Iterable[str], pins: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Those of the pins that the project's extras require, and a warning for each other one.

    Only a need is tested with the wheel and listed before it, so only an extra may pin.
    """
    found = {}
    for requirement in filter(None, map(as_requirement, requirements)):
        name = str(canonicalize_name(requirement.name))
        if name not in pins:
            continue
        if "extra ==" not in str(requirement.marker):
            raise RefusedError(
                f"the project requires '{requirement}' outside its extras, so the wheel does "
                f"not install without it; move {name} from `pins` to `needs`"
            )
        found[name] = pins[name]
    unused = sorted(pins.keys() - found.keys())
    return found, [f"`pins` names {n}, and no extra of the project requires it" for n in unused]


def _rules_out(text: str, project: str, version: str) -> bool:
    """Whether a requirement is on the project itself, and rules out the stamped version.

    An example is `demo[gpu]==1.0; extra == "all"`.
    """
    requirement = as_requirement(text)
    if not requirement or canonicalize_name(requirement.name) != project:
        return False
    return not requirement.specifier.contains(version, prereleases=True)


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


def with_headers(document: bytes, changes: Mapping[str, list[str]]) -> bytes:
    """Each named header is replaced where it first stood, or added last. Empty values are none."""
    headers, rest = _split(document)
    ending = "\r\n" if headers and headers[0].endswith(b"\r\n") else "\n"
    for name, values in changes.items():
        at = next((i for i, header in enumerate(headers) if _is(header, name)), len(headers))
        lines = [f"{name}: {value}{ending}" for value in values if value]
        headers = [header for header in headers if not _is(header, name)]
        headers[at:at] = [line.encode(errors="surrogateescape") for line in lines]
    return b"".join(headers) + rest
