"""The rules that compare a wheel with its job and recipe: `target`, `contents` and `size`."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.model.accelerator import Variant
from orchestrator.model.finding import Finding
from orchestrator.model.tags import accepted_tags, is_platform_wheel
from orchestrator.model.target import Target
from orchestrator.text.words import dotted
from orchestrator.verify.findings import error, listed, warning
from orchestrator.verify.platforms import lowest, promises, serving
from orchestrator.verify.subject import Subject, install_path


def check_target(wheel: Subject) -> Iterator[Finding]:
    """Find where the wheel differs from the project, version, kind and targets asked for."""
    yield from _identity(wheel)
    yield from _variant(wheel)
    yield from _kind(wheel)
    yield from _floors(wheel)
    for target in wheel.expected.targets:
        yield from _installs(wheel, target)


def _identity(wheel: Subject) -> Iterator[Finding]:
    project, version = wheel.expected.project, wheel.expected.version
    if project and canonicalize_name(project) != wheel.project:
        fix = "Check the recipe's source and subdirectory."
        yield error(
            "target", "", "is of another project", found=wheel.project, expected=project, fix=fix
        )
    if version and wheel.version not in (Version(version), Version(Version(version).public)):
        fix = "Check that this is the file that the build wrote."
        yield error(
            "target", "", "has another version", found=str(wheel.version), expected=version, fix=fix
        )


def _variant(wheel: Subject) -> Iterator[Finding]:
    target, label = wheel.expected.target, wheel.version.local
    if target and label and not _is_label_of(Variant(label), target.variant):
        yield error(
            "target",
            "",
            "has the local version label of another variant",
            found=label,
            expected=f"{target.variant} or no label",
            fix="Build it for this variant, or ask for the variant that it is.",
        )


def _is_label_of(label: Variant, variant: Variant) -> bool:
    """Whether a local label belongs to a variant.

    A label may add to the variant, as `cu130.g1a2b3c` does, or leave out some of its axes.
    """
    return f"{label}.".startswith(f"{variant}.") or set(label.parts) <= set(variant.parts)


def _kind(wheel: Subject) -> Iterator[Finding]:
    expected, kinds = wheel.expected.kind, _kinds(wheel)
    if not expected or [expected] == kinds[:1]:
        return
    if expected in kinds:
        yield warning(
            "target",
            "",
            'serves every Python, so the recipe should say build.kind = "platform"',
            found=listed(sorted(map(str, wheel.tags))),
            expected=f"a wheel of the kind {expected}",
            fix="Otherwise each Python's job builds the same wheel, and only one can be listed.",
        )
        return
    fix = f'Set build.kind = "{kinds[0]}" if that is meant.' if kinds else ""
    if kinds in ([], ["pure"]):
        fix = f"Look in the log for a compiler failure that the build passed over. {fix}".strip()
    yield error(
        "target",
        "",
        "is of another kind than the recipe's build.kind",
        found=kinds[0] if kinds else "a platform wheel without compiled code",
        expected=expected,
        fix=fix,
    )


def _kinds(wheel: Subject) -> list[str]:
    if wheel.is_pure:
        return ["pure"]
    compiled = wheel.native or (
        wheel.is_for_webassembly and any(m.is_webassembly for m in wheel.files)
    )
    if not compiled and not any(member.damage or member.unreadable for member in wheel.files):
        return []
    if any(tag.abi.startswith("abi3") for tag in wheel.tags):
        return ["abi3"]
    # It is also right for the other kinds, as long as only one job builds it.
    return ["platform", "native", "abi3"] if is_platform_wheel(wheel.tags) else ["native"]


def _floors(wheel: Subject) -> Iterator[Finding]:
    for promise in wheel.promises:
        if not (versioning := promise.row.versioning):
            continue
        floor = wheel.expected.floor(promise.family)
        if floor and promise.floor > lowest(promise.row, promise.arch, floor):
            yield error(
                "target",
                "",
                f"needs a newer {versioning.name} than was asked for",
                found=f"{dotted(promise.floor)} ({promise.tag})",
                expected=f"at most {dotted(floor)}",
                fix=versioning.advice,
                setting="macos" if versioning.setting == "macos" else "glibc",
            )


def _installs(wheel: Subject, target: Target) -> Iterator[Finding]:
    platforms = sorted({tag.platform for tag in wheel.tags})
    pythons = {f"{tag.interpreter}-{tag.abi}" for tag in wheel.tags}
    # A target does not say which release of PyPy or GraalPy builds for it.
    abi = next((tag.abi for tag in wheel.tags if target.python.has_abi(tag.abi)), None)
    accepted = {f"{tag.interpreter}-{tag.abi}" for tag in accepted_tags(target.python, "any", abi)}
    if not pythons & accepted:
        yield error(
            "target",
            "",
            f"is for another Python than {target.identifier}",
            found=listed(sorted(pythons)),
            expected=f"{target.python.interpreter}-{target.python.abi} or a tag that covers it",
            fix="Check which interpreter the build used. abi3 does not cover free-threading.",
        )
    every = [promise for platform in platforms for promise in promises(platform)]
    if own := target.platform.row.tags_by_python.get(target.python.minor):
        every = [promise for promise in every if promise.tag in own]
    if not wheel.is_pure and not serving(every, target.platform):
        yield error(
            "target",
            "",
            f"is for another platform than {target.identifier}",
            found=listed(platforms),
            expected=own[0] if own else str(target.platform),
            fix="Check the machine or image that built it, and that the wheel was repaired.",
        )


#: A change is large when it passes both: a share of the last size, and a number of bytes.
LARGE_SHARE, LARGE_BYTES = 0.25, 10_000


def check_recipe(wheel: Subject) -> Iterator[Finding]:
    """Find required members that are missing, and a size that is too large or has jumped."""
    if settings := wheel.expected.settings:
        yield from _contents(wheel, settings.contents)
        if settings.max_size is not None and wheel.size > settings.max_size:
            yield error(
                "size",
                "",
                "is larger than verify.max-size",
                found=f"{wheel.size:,} bytes",
                expected=f"at most {settings.max_size:,}",
                fix="Strip the binaries, build fewer architectures, or raise the cap.",
                setting="max-size",
            )
    last = wheel.expected.last_size
    if last and abs(wheel.size - last) > max(LARGE_SHARE * last, LARGE_BYTES):
        yield warning(
            "size",
            "",
            f"changed in size by {wheel.size / last - 1:+.0%} since the last good one",
            found=f"{wheel.size:,} bytes",
            expected=f"about {last:,}",
            fix="Compare the two for debugging symbols, libraries or kernels that came or went.",
        )


def _contents(wheel: Subject, globs: tuple[str, ...]) -> Iterator[Finding]:
    paths = wheel.names | set(map(install_path, wheel.names)) if globs else ()
    for glob in globs:
        # As in a shell, `a/**/b` also matches `a/b`, and `a/` is anything below a.
        spellings = {glob, glob.replace("**/", ""), glob + "*" * glob.endswith("/")}
        if not any(fnmatchcase(path, each) for each in spellings for path in paths):
            yield error(
                "contents",
                glob,
                "is required by verify.contents",
                found="no such member",
                expected="at least one",
                fix="Check the backend's package data, and the step that generates the file.",
                setting="contents",
            )
