"""The `tags` rule: WHEEL repeats the file name's tags, and some installer accepts each."""

import re
from collections.abc import Iterator
from functools import partial

from packaging.tags import Tag, parse_tag

from orchestrator.model.finding import Finding
from orchestrator.verify import limits
from orchestrator.verify.findings import error, finding, listed, warning
from orchestrator.verify.platforms import promises
from orchestrator.verify.subject import Subject

_RETAG = "Set tags with `wheel tags`, which changes WHEEL and the file name together."
_mistagged = partial(error, "tags", fix=_RETAG)
_FOLDED = re.compile(rb"^Tag:.*\n[ \t].*", re.MULTILINE | re.IGNORECASE)
_LINUX = "(x86_64|i686|aarch64|armv7l|ppc64|ppc64le|s390x|riscv64|loongarch64)"
_INTEL_MAC = "(x86_64|intel|fat64|fat3|universal|universal2)"
#: What `packaging.tags` generates on some machine, less the bare tags that indexes refuse.
_ACCEPTED = re.compile(
    "|".join(
        (
            "any|win32|win_amd64|win_arm64|linux_armv[67]l",
            r"manylinux(1|2010|_2_([5-9]|1[0-6]))_(x86_64|i686)",
            rf"manylinux(2014|_2_(1[7-9]|[2-9]\d))_{_LINUX}",
            rf"musllinux_1_\d_{_LINUX}",
            rf"macosx_10_([4-9]|1[0-6])_({_INTEL_MAC}|i386|fat)",
            rf"macosx_(1[1-9]|[2-9]\d)_0_({_INTEL_MAC}|arm64)",
            r"ios_(1[2-9]|[2-9]\d)_\d_(arm64_iphoneos|(arm64|x86_64)_iphonesimulator)",
            r"android_(1[6-9]|[2-9]\d)_(arm64_v8a|armeabi_v7a|x86_64|x86)",
            r"((pyodide|pyemscripten)_\d{4}|emscripten_\d+_\d+)_\d+_wasm32",
            r"(wasi|\w+bsd|aix|solaris|cygwin|mingw)_\w+",
        )
    )
)
_PLATFORM_FIXES = {
    "linux": "Repair the wheel with auditwheel, which gives it a manylinux or musllinux tag.",
    "macosx": "Set MACOSX_DEPLOYMENT_TARGET: arm64 begins at 11.0, and later tags end in _0.",
}


def check(wheel: Subject) -> Iterator[Finding]:
    """Find tags that WHEEL does not repeat, or that no installer accepts."""
    if "WHEEL" in wheel.documents:
        yield from _repeated(wheel, f"{wheel.info}/WHEEL")
    yield from _platforms({tag.platform for tag in wheel.tags})
    yield from _pythons(wheel.tags)


def _repeated(wheel: Subject, path: str) -> Iterator[Finding]:
    headers, expected = wheel.about, listed(sorted(map(str, wheel.tags)))
    found: set[Tag] = set()
    for line in headers.get_all("Tag", [])[: limits.TAGS + 1]:
        if tags := _parsed(line.strip()):
            found |= tags
        else:
            yield _mistagged(
                path, "has a malformed Tag", found=repr(line[:200]), expected="python-abi-platform"
            )
    if folded := _FOLDED.search(re.split(rb"\n\r?\n", wheel.documents["WHEEL"], maxsplit=1)[0]):
        yield _mistagged(
            path,
            "has a Tag that is folded over two lines, on which `pip check` crashes",
            found=repr(folded[0][:200].decode(errors="replace")),
            expected="each tag on a line of its own",
        )
    if "Tag" not in headers:
        hidden = b"\nTag:" in wheel.documents["WHEEL"]
        where = "only Tag lines below a blank line, which ends the headers" if hidden else "none"
        yield _mistagged(path, "has no Tag", found=where, expected=expected)
    elif found != wheel.tags:
        problem = "has other tags than the file name"
        yield _mistagged(path, problem, found=listed(sorted(map(str, found))), expected=expected)
    if (build := headers.get("Build", "").strip()) != wheel.build:
        problem = "has another build number than the file name"
        yield warning(
            "tags", path, problem, found=build or "none", expected=wheel.build or "none", fix=_RETAG
        )


def _parsed(text: str) -> frozenset[Tag]:
    if text.count(".") > 24 or not re.fullmatch(r"\w+(\.\w+)*(-\w+(\.\w+)*){2}", text):
        return frozenset()
    try:
        return parse_tag(text)
    except ValueError:
        return frozenset()


def _platforms(platforms: set[str]) -> Iterator[Finding]:
    """Find platform tags that no installer accepts.

    One is only a warning beside an accepted tag for the same machines.
    """
    accepted = set(filter(_ACCEPTED.fullmatch, platforms))
    served = {(p.format, p.arch) for platform in accepted for p in promises(platform)}
    for platform in sorted(platforms - accepted):
        meant = {(promise.format, promise.arch) for promise in promises(platform)}
        family = platform.partition("_")[0]
        yield finding(
            "warning" if meant and meant <= served and family != "linux" else "error",
            "tags",
            "",
            "has a tag that promises nothing"
            if family == "linux"
            else "has a platform tag that no installer accepts",
            found=platform,
            expected="one like manylinux_2_28_x86_64, macosx_11_0_arm64 or win_amd64",
            fix=_PLATFORM_FIXES.get(family, _RETAG),
        )


def _pythons(tags: frozenset[Tag]) -> Iterator[Finding]:
    """Find Python and ABI tags that no installer accepts.

    A compressed tag stands for every combination of its parts, so a part passes if any one
    combination with it is accepted.
    """
    live = [tag for tag in tags if _is_live(tag)]
    interpreters, abis = {tag.interpreter for tag in live}, {tag.abi for tag in live}
    dead = [tag for tag in tags if tag.interpreter not in interpreters or tag.abi not in abis]
    if dead:
        yield finding(
            "warning" if live else "error",
            "tags",
            "",
            "has a Python and ABI that no installer accepts together",
            found=listed(sorted(map(str, dead))),
            expected="a pair like cp314-cp314t, cp39-abi3 or py3-none (with `any`, only none)",
            fix=_RETAG,
        )


def _is_live(tag: Tag) -> bool:
    if tag.abi == "none":
        return bool(re.fullmatch(r"[a-z]+\d+(_\d+)?", tag.interpreter))
    if tag.platform == "any" or re.fullmatch(r"py\d+", tag.interpreter):
        return False
    cpython = re.fullmatch(r"cp(\d)(\d{1,2})", tag.interpreter)
    if not cpython:
        return not tag.interpreter.startswith("cp")
    version = int(cpython[1]), int(cpython[2])
    if tag.abi in ("abi3", "abi3t"):
        return version >= (3, 2)
    flags = "d?m?u?" if version < (3, 8) else "d?" if version < (3, 13) else "t?d?"
    return bool(re.fullmatch(tag.interpreter + flags, tag.abi))
