"""Copy into a wheel the libraries that it needs: auditwheel, delocate or delvewheel."""

import os
import platform
import re
import shlex
import shutil
import sys
import sysconfig
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.model.target import Platform
from orchestrator.runner.builder import only_wheel
from orchestrator.runner.workbench import StopError, Workbench

_MODULES = {
    "auditwheel repair": ("auditwheel", "repair"),
    "delocate-wheel": ("delocate.cmd.delocate_wheel",),
    "delvewheel repair": ("delvewheel", "repair"),
}
_POLICIES = (17, 28, 31, 34, 36, 39)
_TOOL = re.compile("|".join(_MODULES))


def repair_here(
    bench: Workbench, wheel: Path, out: Path, env: Mapping[str, str], leave_out: Sequence[str]
) -> Path:
    """Repair a wheel into `out` with this machine's tool, bundling none of `leave_out`."""
    tool = Platform.host().row.repair_tool
    program = next(program for program in _MODULES if program.startswith(tool))
    # auditwheel refuses such a wheel; verification decides whether it is acceptable.
    if tool == "auditwheel" and not _has_elf(wheel):
        bench.journal.say("nothing to repair: the wheel holds no ELF file")
        return wheel
    command = [sys.executable, "-I", "-m", *_MODULES[program], *_exclusions(program, leave_out)]
    command += ["-w", str(out), str(wheel)]
    result = bench.run(command, cwd=out, env=with_tools(bench, env), check=False)
    if not result.ok and "InvalidLibcError" in result.tail:
        # An abi3 module that calls nothing in libc does not show which one it is for.
        bench.run([*command, f"--plat={_own_policy()}"], cwd=out, env=with_tools(bench, env))
    elif not result.ok:
        raise bench.failure(result)
    return only_wheel(out, program)


def leaving_out(command: str, libraries: Sequence[str]) -> str:
    """A project's own repair command, told to leave out `libraries` if it calls a known tool."""

    def extend(tool: re.Match[str]) -> str:
        quote = (lambda word: f'"{word}"') if "delvewheel" in tool[0] else shlex.quote
        return " ".join((tool[0], *map(quote, _exclusions(tool[0], libraries))))

    return _TOOL.sub(extend, command)


def with_tools(bench: Workbench, env: Mapping[str, str]) -> dict[str, str]:
    """`env`, with the repair tools that were installed with Nightwheel first on PATH.

    Their folder also holds a `python`, which must not hide the job's, so it comes last.
    """
    installed, links = sysconfig.get_path("scripts"), bench.workspace.folder("repair-tools")
    # auditwheel refuses the old patchelf that some systems have.
    if (patchelf := shutil.which("patchelf", path=installed)) and not any(links.iterdir()):
        (links / "patchelf").symlink_to(patchelf)
    return {**env, "PATH": os.pathsep.join((str(links), env["PATH"], installed))}


def _own_policy() -> str:
    """auditwheel adds the tags of any older policy that the wheel also meets."""
    host = Platform.host()
    if host.row.libc == "musl":
        return f"musllinux_1_2_{host.arch}"
    glibc = int(platform.libc_ver()[1].split(".")[1])
    return f"manylinux_2_{max(n for n in _POLICIES if n <= glibc)}_{host.arch}"


def _exclusions(tool: str, libraries: Sequence[str]) -> list[str]:
    if tool == "delocate-wheel":
        # It matches by substring, and knows no globs.
        libraries = [max(re.split(r"[*?]|\[.*?\]", name), key=len) for name in libraries]
    return [f"--exclude={library}" for library in libraries if library]


def _has_elf(wheel: Path) -> bool:
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                with archive.open(member) as stream:
                    if stream.read(4) == b"\x7fELF":
                        return True
    except zipfile.BadZipFile as error:
        raise StopError(f"{wheel.name} is not a wheel: {error}", "unknown", "rejected") from None
    return False
