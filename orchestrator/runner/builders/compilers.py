"""Before a build: confirm the toolkit, and put ccache and sccache in front of the compilers."""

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

from orchestrator.errors import NightwheelError
from orchestrator.runner.builders import repair
from orchestrator.runner.builders.shared_cache import SharedCache
from orchestrator.runner.places.base import Place
from orchestrator.runner.workbench import SCRIPTS, Workbench
from orchestrator.runner.workspace import cache_root
from orchestrator.system import environment, process
from orchestrator.system.files import remove_tree
from orchestrator.text.words import dotted

#: A line of `ldd`. Only the loader has no name before its path.
_LIBRARY = re.compile(r"^\s*(?:(\S+) => )?(/.+) \(0x", re.MULTILINE)
_LOADER = re.compile(r"ld(64)?[-.]")
_CMAKE_LANGUAGES = ("C", "CXX", "CUDA", "HIP")
_HITS = ("direct_cache_hit", "preprocessed_cache_hit")
_OWN_CACHE = "compiler-cache"
_MOUNTED = PurePosixPath("/nightwheel-ccache")
# An image may have no ccache, or get it only from the project's `before-all`.
_LAUNCHER = b'#!/bin/sh\ncommand -v ccache >/dev/null && exec ccache "$@"\nexec "$@"\n'
# sccache exits with 2 for a fault of its own, and the shell with 126 or 127 if it cannot start it.
_RUSTC_WRAPPER = """\
#!/bin/sh
"$(command -v sccache || echo {spare})" "$@"
code=$?
case $code in 2|126|127) exec "$@" ;; esac
exit $code
"""
_FOR_SHARING = {
    # Each machine installed its compiler at another time.
    "CCACHE_COMPILERCHECK": "content",
    # The folder lasts for one build, and ccache would first drop what has not been used yet.
    "CCACHE_MAXSIZE": "0",
}


@dataclass(frozen=True, kw_only=True)
class Cache:
    """How a build reaches ccache. `links` is the folder of stand-ins for the compilers.

    `spare` is a ccache for an image that has none.
    """

    variables: dict[str, str] = field(default_factory=dict)
    links: PurePath | None = None
    mounts: tuple[str, ...] = ()
    spare: PurePath | None = None

    @property
    def path(self) -> dict[str, str]:
        """The layer of variables that puts the stand-ins first on PATH."""
        return {"PATH": f"{self.links}:$PATH"} if self.links else {}


def preparation(place: Place, cache: Cache) -> list[list[str]]:
    """Scripts and their arguments, for the job's Python to run just before the build."""
    variant, build = place.bench.job.target.variant, place.bench.settings.build
    scripts = []
    if variant.toolkit and build.check_toolkit and build.kind != "pure":
        version = dotted(variant.toolkit_version)
        scripts.append([str(place.bring(SCRIPTS / "toolkit.py")), variant.toolkit, version])
    if cache.links:
        words = (place.bring(SCRIPTS / "masquerade.py"), cache.links, cache.spare)
        scripts.append([str(word) for word in words if word])
    return scripts


def named_for_meson(env: Mapping[str, str]) -> dict[str, str]:
    """`env` with CC and CXX set.

    Without them Meson puts the machine's own sccache or ccache in front, even in a release.
    """
    usual = {"CC": "cc", "CXX": "c++"}
    return {k: v for k, v in usual.items() if shutil.which(v, path=env.get("PATH"))} | dict(env)


@contextmanager
def compiler_cache(place: Place) -> Iterator[Cache]:
    """Set up ccache for one build.

    On leaving, the hit rate is noted. ccache's own counters mix all jobs, so each has a log.
    """
    bench, here = place.bench, place.shares_files
    wanted = bench.pool.compiler_cache and bench.settings.build.kind != "pure"
    # Whatever was built on this machine before, a pull request too, may have filled the cache.
    wanted = wanted and bench.assignment.night.purpose.uses_caches
    if wanted and bench.assignment.compiler_cache:
        with _shared(place) as cache:
            yield cache
        return
    if not wanted or (here and not shutil.which("ccache")):
        yield Cache()
        return
    # What a container writes may belong to root.
    folder = cache_root(bench.pool) / ("ccache" if here else "ccache-containers")
    folder.mkdir(parents=True, exist_ok=True)
    log = (bench.workspace.root if here else folder) / f"{bench.workspace.owner}.statistics"
    try:
        if here:
            yield _for_c(place, folder, log)
        else:
            cache = _for_c(place, _MOUNTED, _MOUNTED / log.name)
            yield replace(cache, mounts=(f"--volume={folder}:{_MOUNTED}:z",))
    finally:
        _note_hit_rate(bench, log)


@contextmanager
def _shared(place: Place) -> Iterator[Cache]:
    """A cache of this attempt's own, which is filled from the store and goes back to it."""
    bench = place.bench
    folder, seen_as = place.carried(_OWN_CACHE)
    try:
        cache = _with_tools(place, seen_as)
    except OSError as error:
        cache = Cache()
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


def _with_tools(place: Place, folder: PurePath) -> Cache:
    """The cache settings for ccache and, with Rust, sccache, whose files lie in `folder`."""
    cache, log = Cache(), folder / "statistics"
    if not place.shares_files:
        cache = replace(_for_c(place, folder / "ccache", log), spare=_spare(place, "ccache"))
    elif _is_installed(place, "ccache"):
        cache = _for_c(place, folder / "ccache", log)
    for_ccache = cache.variables and cache.variables | _FOR_SHARING
    return replace(cache, variables=for_ccache | _for_rust(place, folder / "sccache"))


def _for_rust(place: Place, folder: PurePath) -> dict[str, str]:
    workspace = place.bench.workspace
    if place.windows or not any(workspace.source.rglob("Cargo.toml")):
        return {}
    if not place.shares_files:
        spare, sockets = _spare(place, "sccache"), "/tmp"
    elif _is_installed(place, "sccache"):
        spare, sockets = None, str(workspace.temporary_folder())
    else:
        return {}
    # `env` runs the compiler as it is.
    wrapper = _RUSTC_WRAPPER.format(spare=shlex.quote(str(spare or "env")))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        free_port = listener.getsockname()[1]
    return {
        "RUSTC_WRAPPER": _script(place, "rustc-wrapper", wrapper.encode()),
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


def _script(place: Place, name: str, text: bytes) -> str:
    file = place.bench.workspace.root / name
    file.write_bytes(text)
    file.chmod(0o755)
    return str(place.bring(file))


def _for_c(place: Place, folder: PurePath, log: PurePath) -> Cache:
    """The cache settings for ccache, whose files lie in `folder`."""
    if place.shares_files:
        base, launcher = place.scratch, "ccache"
    else:
        base, launcher = place.source, _script(place, "launcher", _LAUNCHER)
    # CMake and hipcc call a compiler by its full path, past the links.
    launchers = [f"CMAKE_{language}_COMPILER_LAUNCHER" for language in _CMAKE_LANGUAGES]
    variables = {
        **dict.fromkeys((*launchers, "HIP_CLANG_LAUNCHER"), launcher),
        "CCACHE_DIR": str(folder),
        "CCACHE_STATSLOG": str(log),
        # Each attempt has a new folder of new files, which must not make it miss.
        "CCACHE_BASEDIR": str(base),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
    }
    links = None if place.windows else place.scratch / "compilers" / "bin"
    return Cache(variables=variables, links=links)


def _note_hit_rate(bench: Workbench, log: Path, hits: int = 0, misses: int = 0) -> None:
    """Note the cache's hit rate, from ccache's log and the further `hits` and `misses`."""
    counts: Counter[str] = Counter()
    if log.is_file():
        counts.update(log.read_text(errors="replace").splitlines())
        log.unlink()
    hits += sum(counts[name] for name in _HITS)
    if total := hits + misses + counts["cache_miss"]:
        bench.notes.cache_hit_rate = hits / total
        bench.log.say(f"compiler cache: {hits} of {total} compilations were hits")
