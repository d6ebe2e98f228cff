"""The rules that only a recipe can set: `contents` and `size`."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from orchestrator.model.finding import Finding
from orchestrator.verify.findings import error, warning
from orchestrator.verify.subject import Subject, install_path

#: A change is large when it passes both: a share of the last size, and a number of bytes.
LARGE_SHARE, LARGE_BYTES = 0.25, 10_000


def check(wheel: Subject) -> Iterator[Finding]:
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
            )
