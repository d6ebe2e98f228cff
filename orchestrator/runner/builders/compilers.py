"""Before a build: confirm the toolkit, and put scripts/front.py and the caches before compilers."""

import json
import os
import re
import shlex
import shutil
import socket
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from orchestrator.errors import NightwheelError
from orchestrator.runner.builders import repair
from orchestrator.runner.builders.shared_cache import SharedCache
from orchestrator.runner.places.base import Place
from orchestrator.runner.workbench import SCRIPTS, Workbench
from orchestrator.system import environment, process
from orchestrator.system.files import remove_tree
from orchestrator.system.paths import cache_root
from orchestrator.text.words import dotted

#: A line of `ldd`. Only the loader has no name before its path.
_LIBRARY = re.compile(r"^\s*(?:(\S+) => )?(/.+) \(0x", re.MULTILINE)
_LOADER = re.compile(r"ld(64)?[-.]")
#: CMake, hipcc and cargo may call a compiler by its full path, past the stand-ins.
_LAUNCHERS = (
    *(f"CMAKE_{language}_COMPILER_LAUNCHER" for language in ("C", "CXX", "CUDA", "HIP")),
    *("CMAKE_C_LINKER_LAUNCHER", "CMAKE_CXX_LINKER_LAUNCHER"),
    *("HIP_CLANG_LAUNCHER", "RUSTC_WRAPPER", "NIGHTWHEEL_LAUNCHER"),
)
_OWN_CACHE, _USED = "compiler-cache", "compilers-used"
_MOUNTED = PurePosixPath("/nightwheel-ccache")


@dataclass(frozen=True, kw_only=True)
class Front:
    """What stands between a build and its compilers.

    The stand-ins in `links` call `launcher`. `spares` are cache tools for an image that has none.
    """

    variables: dict[str, str] = field(default_factory=dict)
    launcher: PurePath | None = None
    links: PurePath | None = None
    mounts: tuple[str, ...] = ()
    spares: tuple[PurePath, ...] = ()

    @property
    def path(self) -> dict[str, str]:
        """The layer of variables that puts the stand-ins first on PATH."""
        return {"PATH": f"{self.links}:$PATH"} if self.links else {}


def preparation(place: Place, front: Front) -> list[list[str]]:
    """Scripts and their arguments, for the job's Python to run just before the build."""
    variant, build = place.bench.job.target.variant, place.bench.settings.build
    scripts = []
    if variant.toolkit and build.check_toolkit and build.kind != "pure":
        version = dotted(variant.toolkit_version)
        scripts.append([str(place.bring(SCRIPTS / "toolkit.py")), variant.toolkit, version])
    if front.links:
        words = (place.bring(SCRIPTS / "masquerade.py"), front.links, front.launcher, *front.spares)
        scripts.append(list(map(str, words)))
    return scripts


def for_named_compilers(place: Place, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep the attempt's folder out of what a CC with a full path compiles."""
    if place.windows or "/" not in env.get("CC", "") + env.get("CXX", ""):
        return {}
    return {"CPPFLAGS": f"$CPPFLAGS {shlex.quote(f'-fdebug-prefix-map={place.scratch}=/build')}"}


def named_for_meson(env: Mapping[str, str]) -> dict[str, str]:
    """`env` with CC and CXX set.

    Without them Meson puts the machine's own sccache or ccache in front, even in a release.
    """
    usual = {"CC": "cc", "CXX": "c++"}
    return {k: v for k, v in usual.items() if shutil.which(v, path=env.get("PATH"))} | dict(env)


@contextmanager
def in_front(place: Place) -> Iterator[Front]:
    """Set up the front and the caches for one build. On leaving, the toolchain is noted."""
    bench, folder = place.bench, place.scratch / "compilers"
    if bench.settings.build.kind == "pure":
        yield Front()
        return
    python, root = (
        (sys.executable, place.scratch) if place.shares_files else (place.python, place.source)
    )
    notes, seen_as = place.carried(_USED)
    script = place.bring(SCRIPTS / "front.py")
    words = list(map(str, (python, "-IS", script, root, folder, seen_as / "notes")))
    if place.windows:
        front = Front(variables={n: ";".join(words) for n in _LAUNCHERS if "_COMPILER_" in n})
    else:
        file = bench.workspace.root / "launcher"
        file.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'))
        file.chmod(0o755)
        launcher = place.bring(file)
        variables = dict.fromkeys(_LAUNCHERS, str(launcher))
        front = Front(variables=variables, launcher=launcher, links=folder / "bin")
    if bench.pool.compiler_cache or not bench.uses_caches:
        # A ccache that the project itself calls would take a stand-in for the compiler.
        front.variables["CCACHE_DISABLE"] = "1"
    try:
        with _cache(place) as cache:
            variables = front.variables | cache.variables
            yield replace(front, variables=variables, mounts=cache.mounts, spares=cache.spares)
    finally:
        # The build could write anything there.
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, NightwheelError):
            place.carry_back(_USED)
            _note_native(place, _noted(notes / "notes.native"))
            found = (item for each in _noted(notes / "notes") for item in each["versions"].items())
            bench.notes.toolchain |= {
                bench.log.mask(n): bench.log.mask(v) for n, v in sorted(found)
            }


def _noted(notes: Path) -> list[Any]:
    """What scripts/front.py wrote. A link could name a file that the build may not read."""
    if not notes.is_file() or notes.resolve() != notes:
        return []
    with notes.open() as file:
        return [json.loads(line) for line in file.read(1 << 20).split("\n")[:-1]]


def _note_native(place: Place, compiled: list[Any]) -> None:
    """Keep the flags of the project's own sources. A file that only tried a flag is gone by now."""
    for name, flags in compiled:
        if (path := type(place.source)(name)).is_relative_to(place.source):
            file = place.bench.workspace.source / path.relative_to(place.source)
            # What Cython writes in a container stays there.
            if file.exists() or file.with_suffix(".pyx").exists():
                place.bench.compiled_with.add(str(flags))


@contextmanager
def _cache(place: Place) -> Iterator[Front]:
    """Set up the caches, and note the hit rate on leaving.

    ccache's own counters mix all jobs, so each has a log.
    """
    bench, here = place.bench, place.shares_files
    wanted = bench.pool.compiler_cache and not bench.assignment.replay
    if wanted and bench.assignment.compiler_cache:
        with _shared(place) as cache:
            yield cache
        return
    if not (wanted and bench.uses_caches) or (here and not shutil.which("ccache")):
        yield Front()
        return
    # What a container writes may belong to root.
    mounted = cache_root(bench.pool) / "ccache-containers" / bench.cache_name
    folder = bench.sandbox.caches / "ccache" if here else mounted
    folder.mkdir(parents=True, exist_ok=True)
    log = (bench.workspace.root if here else folder) / f"{bench.workspace.owner}.statistics"
    try:
        if here:
            yield Front(variables=_for_c(place, folder, log))
        else:
            variables = _for_c(place, _MOUNTED, _MOUNTED / log.name)
            yield Front(variables=variables, mounts=(f"--volume={folder}:{_MOUNTED}:z",))
    finally:
        _note_hit_rate(bench, log)


@contextmanager
def _shared(place: Place) -> Iterator[Front]:
    """A cache of this attempt's own, which is filled from the store and goes back to it."""
    bench = place.bench
    folder, seen_as = place.carried(_OWN_CACHE)
    try:
        cache = _with_tools(place, seen_as)
    except OSError as error:
        cache = Front()
        bench.log.say(f"compiler cache: going on without it: {error}")
    if not cache.variables:
        yield cache
        return
    shared, built = SharedCache(bench, folder), False
    shared.fetch()
    with suppress(OSError):
        folder.mkdir(exist_ok=True)
    try:
        yield cache
        built = True
    finally:
        try:
            place.carry_back(_OWN_CACHE)
            if folder.is_symlink():
                folder.unlink()  # from a container, it could name a folder of this machine
            _note_hit_rate(bench, folder / "statistics", *shared.rust_counts())
        except (OSError, NightwheelError) as error:
            bench.log.say(f"compiler cache: cannot collect what the build added: {error}")
        else:
            shared.save(built=built)
            remove_tree(folder)


def _with_tools(place: Place, folder: PurePath) -> Front:
    """The cache settings for ccache and, with Rust, sccache, whose files lie in `folder`."""
    has_rust = not place.windows and any(place.bench.workspace.source.rglob("Cargo.toml"))
    tools = [
        tool
        for tool in ("ccache", "sccache")[: 1 + has_rust]
        if not place.shares_files or _is_installed(place, tool)
    ]
    variables: dict[str, str] = {}
    if "ccache" in tools:
        variables |= _for_c(place, folder / "ccache", folder / "statistics")
        # The folder lasts for one build, and ccache would first drop what has not been used yet.
        variables["CCACHE_MAXSIZE"] = "0"
    if "sccache" in tools:
        variables |= _for_rust(place, folder / "sccache")
    spares = () if place.shares_files else (_spare(place, tool) for tool in tools)
    return Front(variables=variables, spares=tuple(filter(None, spares)))


def _for_rust(place: Place, folder: PurePath) -> dict[str, str]:
    sockets = place.bench.workspace.temporary_folder() if place.shares_files else "/tmp"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        free_port = listener.getsockname()[1]
    return {
        "NIGHTWHEEL_SCCACHE": "1",
        "SCCACHE_DIR": str(folder),
        "SCCACHE_CACHE_SIZE": "1T",
        # A server of its own, which ends with the attempt. No settings send it to another cache.
        "SCCACHE_SERVER_UDS": f"{sockets}/sccache.socket",
        "SCCACHE_SERVER_PORT": str(free_port),  # for an sccache that is too old for sockets
        "SCCACHE_CONF": str(folder / "no-settings"),
        "SCCACHE_IGNORE_SERVER_IO_ERROR": "1",
    }


def _is_installed(place: Place, tool: str) -> bool:
    if not (found := shutil.which(tool)):
        place.bench.log.say(f"compiler cache: {tool} is not installed on this machine")
    return bool(found)


def _spare(place: Place, tool: str) -> PurePath | None:
    """Bring this machine's tool into the container, for an image without one."""
    folder, seen_as = place.carried(tool)
    try:
        _copy_program(place.bench, tool, folder, seen_as)
    except (OSError, NightwheelError) as error:
        place.bench.log.say(f"compiler cache: the image needs its own {tool}, because {error}")
        return None
    return seen_as / tool


def _copy_program(bench: Workbench, name: str, folder: Path, seen_as: PurePath) -> None:
    """Copy the program on PATH into a folder that a container sees as `seen_as`.

    A static program goes alone. Any other takes its loader and libraries along, and is made to
    use only those. Raises OSError with the reason if that cannot be done.
    """
    if sys.platform != "linux":
        raise OSError("this machine's programs do not run in a Linux container")
    if not (program := shutil.which(name)):
        raise OSError("it is not installed on this machine")
    folder.mkdir(parents=True, exist_ok=True)
    env = repair.with_tools(bench, environment.allowed())
    listed = process.run(["ldd", str(Path(program).resolve())], timeout=60, env=env, capture=True)
    libraries = {Path(n or path).name: path for n, path in _LIBRARY.findall(listed.stdout)}
    for library, path in libraries.items():
        shutil.copy(path, folder / library)
    copy = str(shutil.copy(program, folder / f"{name}.new"))
    if loader := next(filter(_LOADER.match, libraries), None):
        # patchelf can damage a program if it makes both changes at once.
        for change in (
            ["--force-rpath", "--set-rpath", str(seen_as)],
            ["--set-interpreter", str(seen_as / loader)],
        ):
            done = process.run(["patchelf", *change, copy], timeout=60, env=env, capture=True)
            if not done.ok:
                raise OSError(f"patchelf cannot adapt {program}: {done.tail}")
    Path(copy).rename(folder / name)


def _for_c(place: Place, folder: PurePath, log: PurePath) -> dict[str, str]:
    """The settings for ccache, whose files lie in `folder`."""
    return {
        "CCACHE_DIR": str(folder),
        "CCACHE_STATSLOG": str(log),
        # The direct mode cannot see that a new header hides one that was included last time.
        "CCACHE_NODIRECT": "1",
        # Each machine installed its compiler at another time.
        "CCACHE_COMPILERCHECK": "content",
        # Each attempt has new files, often in another folder. Outside Windows the front hides that.
        **({"CCACHE_BASEDIR": str(place.scratch)} if place.windows else {}),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
    }


def _note_hit_rate(bench: Workbench, log: Path, hits: int = 0, misses: int = 0) -> None:
    """Note the cache's hit rate, from ccache's log and the further `hits` and `misses`."""
    counts: Counter[str] = Counter()
    if log.is_file():
        counts.update(log.read_text(errors="replace").splitlines())
        log.unlink()
    hits += counts["preprocessed_cache_hit"]
    if total := hits + misses + counts["cache_miss"]:
        bench.notes.cache_hit_rate = hits / total
        bench.log.say(f"compiler cache: {hits} of {total} compilations were hits")
