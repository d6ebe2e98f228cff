"""Copy into a wheel the libraries that it needs: auditwheel, delocate or delvewheel."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from orchestrator.model.finding import Finding
from orchestrator.model.target import Platform
from orchestrator.runner.acceptance.repack import repack
from orchestrator.runner.builders import retag
from orchestrator.runner.builders.base import only_wheel
from orchestrator.runner.places.base import Place, precompile
from orchestrator.runner.workbench import StopError, Workbench
from orchestrator.verify.binaries.base import Binary
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.subject import Subject
from orchestrator.verify.wheel import read_wheel

_MODULES = {
    "auditwheel repair": ("auditwheel", "repair"),
    "delocate-wheel": ("delocate.cmd.delocate_wheel",),
    "delvewheel repair": ("delvewheel", "repair"),
}
_TOOL = re.compile("|".join(_MODULES))


def repair_here(
    place: Place, wheel: Path, out: Path, env: Mapping[str, str], leave_out: Sequence[str]
) -> Path:
    """Repair a wheel into `out` with this machine's tool, bundling none of `leave_out`."""
    bench, tool = place.bench, Platform.host().row.repair_tool
    platform, env = bench.job.target.platform, with_tools(bench, env)
    with suppress(metadata.PackageNotFoundError):
        bench.notes.toolchain[tool] = metadata.version(tool)

    def run(given: Path) -> Path:
        program = next(program for program in _MODULES if program.startswith(tool))
        command = [sys.executable, "-IXutf8", "-m", *_MODULES[program]]
        found = (spec.origin for spec in map(find_spec, (tool, "elftools")) if spec)
        precompile(bench, Path(sys.executable), (Path(file).parent for file in found if file))
        words = [*command, *_exclusions(program, leave_out), "-w", str(out), str(given)]
        place.run(words, cwd=out, env=env)
        return only_wheel(out, program)

    if tool != "auditwheel":
        return run(wheel)
    built = _read(wheel)
    if not (binaries := retag.elf_files(built)):
        # auditwheel refuses such a wheel; verification decides whether it is acceptable.
        bench.log.say("nothing to repair: the wheel holds no ELF file")
        return wheel
    # This variable asks auditwheel for a further tag, and to refuse a wheel that cannot have it.
    if "AUDITWHEEL_PLAT" not in env and (tags := retag.tags_as_it_is(built, platform, leave_out)):
        bench.log.say(f"nothing to bundle: the wheel is tagged {'.'.join(tags)}")
        repaired = retag.retagged(built, tags, out)
    else:
        repaired = _naming_libc(run, wheel, platform)
    _remove_interpreters_folder(place, repaired, binaries, env)
    return repaired


def repair_by_command(
    place: Place, command: str, wheel: Path, out: Path, env: Mapping[str, str]
) -> Path:
    """Repair a wheel into `out` with the recipe's own command."""

    def run(given: Path) -> Path:
        line = place.command(command, wheel=given, out=out)
        place.run(line, cwd=place.package, env=with_tools(place.bench, env))
        return only_wheel(out, "build.repair")

    if "auditwheel" in command:
        return _naming_libc(run, wheel, place.bench.job.target.platform)
    return run(wheel)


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


def _naming_libc(auditwheel: Callable[[Path], Path], wheel: Path, platform: Platform) -> Path:
    """Run auditwheel on a wheel whose file name says, for the time being, glibc or musl.

    Otherwise auditwheel guesses from the modules, and crashes on one that needs nothing of libc.
    Its `--plat` would say so too, but takes only this machine's processor and libc.
    """
    if not wheel.name.endswith(f"-linux_{platform.arch}.whl"):
        return auditwheel(wheel)
    repaired = auditwheel(wheel.rename(wheel.with_suffix(f".{platform}.whl")))
    start, _, tags = repaired.stem.rpartition("-")
    kept = ".".join(tag for tag in tags.split(".") if tag != str(platform))
    return repaired.rename(repaired.with_name(f"{start}-{kept}.whl"))


def _remove_interpreters_folder(
    place: Place, wheel: Path, before: Mapping[str, Binary], env: Mapping[str, str]
) -> None:
    """Take the build Python's `lib` folder off the search paths of the wheel's binaries.

    Pythons from pyenv and conda have every module linked with a search path to their `lib`.
    auditwheel needs that path to find libraries, and drops it only where it bundles one.
    """
    bench = place.bench
    own = {Path(place.python).resolve().parent.parent / name for name in ("lib", "lib64")}

    def is_own(path: str) -> bool:
        return path.startswith("/") and Path(os.path.realpath(path)) in own

    if not any(is_own(path) for binary in before.values() for path in binary.rpaths):
        return
    folder = bench.workspace.folder("patched")
    patched: dict[str, Path] = {}
    for name, binary in retag.elf_files(_read(wheel)).items():
        if any(map(is_own, binary.rpaths)):
            patched[name] = file = folder / f"{len(patched)}-{PurePosixPath(name).name}"
            with zipfile.ZipFile(wheel) as old, old.open(name) as member, file.open("wb") as copy:
                shutil.copyfileobj(member, copy)
            kept = ":".join(path for path in binary.rpaths if not is_own(path))
            # Setting a path overwrites the old one's bytes, which removing it would leave.
            steps = [[*["--force-rpath"] * binary.passes_rpaths_on, "--set-rpath", kept]]
            for options in steps if kept else [*steps, ["--remove-rpath"]]:
                place.run(["patchelf", *options, str(file)], cwd=folder, env=env, capture=True)
            bench.log.say(f"removed the interpreter's folder from the search path of {name}")

    def content(name: str, _: object) -> bytes | None:
        return patched[name].read_bytes() if name in patched else None

    if patched:
        repack(wheel, wheel, content)


def _exclusions(tool: str, libraries: Sequence[str]) -> list[str]:
    if tool != "delocate-wheel":
        return [f"--exclude={library}" for library in libraries if library]
    # It matches by substring, and knows no globs.
    parts = [max(re.split(r"[*?]|\[.*?\]", name), key=len) for name in libraries]
    options = [f"--exclude={part}" for part in parts if part]
    # It fails on a library that it cannot find before it looks at these. The `libraries` rule
    # rejects the wheel if one is really missing.
    return [*options, "--ignore-missing-dependencies"] if options else []


def _read(wheel: Path) -> Subject:
    read = read_wheel(wheel, Expectations())
    if isinstance(read, Finding):
        raise StopError(f"{wheel.name} is not a wheel: it {read.message}", "unknown", "rejected")
    return read
