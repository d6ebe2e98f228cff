"""Before a build: confirm the toolkit, and put ccache in front of the compilers."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PurePosixPath

from orchestrator.runner.place import Place, ThisMachine
from orchestrator.runner.workbench import SCRIPTS, Workbench
from orchestrator.runner.workspace import cache_root
from orchestrator.text.words import dotted

_CMAKE_LANGUAGES = ("C", "CXX", "CUDA", "HIP")
_HITS = ("direct_cache_hit", "preprocessed_cache_hit")
_MOUNTED = PurePosixPath("/nightwheel-ccache")
# An image may have no ccache, or get it only from the project's `before-all`.
_LAUNCHER = b'#!/bin/sh\ncommand -v ccache >/dev/null && exec ccache "$@"\nexec "$@"\n'


@dataclass(frozen=True, kw_only=True)
class Cache:
    """How a build reaches ccache. `links` is the folder of stand-ins for the compilers."""

    variables: dict[str, str] = field(default_factory=dict)
    links: PurePath | None = None
    mounts: tuple[str, ...] = ()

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
        scripts.append([str(place.bring(SCRIPTS / "masquerade.py")), str(cache.links)])
    return scripts


@contextmanager
def compiler_cache(place: Place) -> Iterator[Cache]:
    """Set up ccache for one build.

    On leaving, the hit rate is noted. ccache's own counters mix all jobs, so each has a log.
    """
    bench, here = place.bench, isinstance(place, ThisMachine)
    wanted = bench.pool.compiler_cache and bench.settings.build.kind != "pure"
    # Whatever was built on this machine before, a pull request too, may have filled the cache.
    wanted = wanted and bench.assignment.night.purpose != "release"
    if not wanted or (here and not shutil.which("ccache")):
        yield Cache()
        return
    # What a container writes may belong to root.
    folder = cache_root(bench.pool) / ("ccache" if here else "ccache-containers")
    folder.mkdir(parents=True, exist_ok=True)
    log = (bench.workspace.root if here else folder) / f"{bench.workspace.owner}.statistics"
    try:
        yield _on_machine(place, folder, log) if here else _in_container(place, folder, log)
    finally:
        _note_hit_rate(bench, log)


def _on_machine(place: Place, folder: Path, log: Path) -> Cache:
    return Cache(
        variables=_variables(folder, place.scratch, log, launcher="ccache"),
        links=None if place.windows else place.scratch / "compilers" / "bin",
    )


def _in_container(place: Place, folder: Path, log: Path) -> Cache:
    launcher = place.bench.workspace.root / "launcher"
    launcher.write_bytes(_LAUNCHER)
    launcher.chmod(0o755)
    return Cache(
        variables=_variables(
            _MOUNTED, place.source, _MOUNTED / log.name, str(place.bring(launcher))
        ),
        links=place.scratch / "compilers" / "bin",
        mounts=(f"--volume={folder}:{_MOUNTED}:z",),
    )


def _variables(folder: PurePath, base: PurePath, log: PurePath, launcher: str) -> dict[str, str]:
    # CMake and hipcc call a compiler by its full path, past the links.
    launchers = [f"CMAKE_{language}_COMPILER_LAUNCHER" for language in _CMAKE_LANGUAGES]
    return {
        **dict.fromkeys((*launchers, "HIP_CLANG_LAUNCHER"), launcher),
        "CCACHE_DIR": str(folder),
        "CCACHE_STATSLOG": str(log),
        # Each attempt has a new folder of new files, which must not make it miss.
        "CCACHE_BASEDIR": str(base),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
    }


def _note_hit_rate(bench: Workbench, log: Path) -> None:
    if not log.is_file():
        return
    counts = Counter(log.read_text(errors="replace").splitlines())
    log.unlink()
    hits = sum(counts[name] for name in _HITS)
    if total := hits + counts["cache_miss"]:
        bench.notes.cache_hit_rate = hits / total
        bench.journal.say(f"compiler cache: {hits} of {total} compilations were hits")
