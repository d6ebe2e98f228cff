"""`init --github`: GitHub's workflows for a recipes folder, and the pools that they stand for."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from itertools import chain
from pathlib import Path

import jinja2
import tomlkit

from orchestrator import __version__
from orchestrator.config.load import Config, beside, load_config
from orchestrator.config.site import SITE_FILE
from orchestrator.errors import UsageError
from orchestrator.model.credentials import without_credentials
from orchestrator.model.job import Cell
from orchestrator.network.urls import local_path
from orchestrator.plan.jobs import github
from orchestrator.plan.matrix import expand
from orchestrator.plan.sources import origins
from orchestrator.plan.sources.git import Repository, is_remote

OWN_STEP = ".github/actions/project-setup/action.yml"
#: What the usual uploaders read from their environment.
_UPLOADERS = {
    "twine": ("TWINE_USERNAME", "TWINE_PASSWORD"),
    "uv publish": ("UV_PUBLISH_TOKEN",),
    "anaconda": ("ANACONDA_API_TOKEN",),
    "gh": ("GH_TOKEN",),
}
_PACKAGES = {"twine": "twine", "anaconda": "anaconda-client"}
_OF_THE_RUNNER = re.compile(r"(GITHUB|RUNNER|NIGHTWHEEL)_(?!.*KEY)\w+|HOME|PATH|PWD|TMPDIR|CI")
#: The systems whose hosted builds cannot be confined: their jobs, and why.
_UNCONFINED = {
    "windows": ("*-win{32,_*}-*", "Windows has no sandbox"),
    "macos": ("*-{macosx,ios}_*", "on macOS cibuildwheel installs its Pythons with sudo"),
}


@dataclass(frozen=True)
class Hosted:
    """The files that were written, what to know about them, and the steps that remain."""

    files: list[Path]
    notes: list[str]
    steps: list[str]


def repository_for(folder: Path, source: str | None) -> Path:
    """The top of the repository that will hold the recipes. Raises UsageError if GitHub cannot."""
    nearest = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.is_dir())
    if not (top := Repository(nearest).top()):
        raise UsageError(f"--github needs '{folder}' to lie in a git repository")
    if source and Path(source).exists() and not Path(source).resolve().is_relative_to(top):
        raise UsageError(f"GitHub's runners will not have '{source}'; give its git URL")
    return top


def write(top: Path, folder: Path, store: str | None) -> Hosted:
    """Write the workflows into the repository at `top`, and add what the site file lacks."""
    site_file = folder / SITE_FILE
    before = site_file.read_text("utf-8-sig") if site_file.exists() else ""
    load_config(folder)  # a file with a mistake is not added to
    site_file.write_text(_completed(before, store), "utf-8")
    notes, left = _unconfine(site_file, load_config(folder))
    config, pinned = load_config(folder), _pinned()
    builds, stages = _stages(config)
    site, origin = config.site, Repository(top).ask("remote", "get-url", "origin") or ""
    alerts = _secrets([*site.alerts.urls, site.alerts.heartbeat])
    key = site.provenance.key if site.provenance else None
    secrets = {
        "plan": alerts,
        "build": sorted({n for b in builds for n in b.settings.build.secrets if n.isidentifier()}),
        "publish": alerts + _secrets([key, site.after_publish]),
        "promote": alerts + _secrets([site.release.after_promote]),
    }
    uploads = f"{site.after_publish} {site.release.after_promote}"
    extras = {
        "alerts": site.alerts.urls,
        "provenance": site.provenance,
        "fleet": any(pool.engine == "temporal" for pool in site.pools.values()),
    }
    values = {
        "version": __version__,
        "pinned": pinned or "",
        "own_step": OWN_STEP,
        "recipes": folder.resolve().relative_to(top).as_posix(),
        "has_store": site.store.startswith("s3://"),
        "has_cache": bool(site.compiler_cache),
        "extras": ",".join(name for name, is_used in extras.items() if is_used),
        "tools": " ".join(
            name for tool, name in _PACKAGES.items() if re.search(rf"\b{tool} ", uploads)
        ),
        # Machines of the site's own have a coordinator, and it publishes.
        "publishes": all(p.can.claims_own_work or not p.can.remote for p in site.pools.values()),
        "stages": max(github.WORKFLOW_STAGES, len(stages)),
        "secrets": {job: list(dict.fromkeys(names)) for job, names in secrets.items()},
        "from_here": [
            name
            for name, recipe in config.recipes.items()
            if recipe.source.git and origin and origins.is_from(recipe.source, origin)
        ],
    }
    files = [site_file] * (site_file.read_text("utf-8") != before) + _render(top, values)
    steps = [*left, *_unfit(config, top), *_steps(values, chain(*secrets.values()), pinned)]
    return Hosted(files, notes, steps)


def _render(top: Path, values: dict[str, object]) -> list[Path]:
    templates = jinja2.Environment(
        *("<%", "%>", "<{", "}>", "<#", "#>"),
        loader=jinja2.PackageLoader("orchestrator.plan.init"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    names = templates.list_templates(filter_func=lambda name: "/" in name)
    files = {name: top / ".github" / name for name in names}
    for name, file in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(templates.get_template(name).render(values), "utf-8", newline="\n")
    return [
        f.relative_to(Path.cwd()) if f.is_relative_to(Path.cwd()) else f for f in files.values()
    ]


def _stages(config: Config) -> tuple[list[Cell], list[github.Stage]]:
    matrix = expand(config)
    builds, served = github.of_matrix(matrix)
    shared = ((matrix.cells[job_id], serving) for job_id, serving in served.items())
    return builds, github.stages(builds, [b.id for b in builds], config.site.pools, False, shared)


def _completed(text: str, store: str | None) -> str:
    """A site file's text, with the store and a pool of GitHub's runners if it names none."""
    named = tomlkit.parse(text)
    if store and store.startswith("s3://") and "store" not in named:
        text = tomlkit.dumps({"store": store}) + text
    if "pools" not in named:
        text = f'{text.rstrip()}\n\n[pools.github]\nengine = "external"\n'.lstrip()
    return text


def _unconfine(file: Path, config: Config) -> tuple[list[str], list[str]]:
    """Put a pool without a sandbox before each that takes jobs which cannot have one.

    Returns what was done, and what is left to do by hand.
    """
    pools, (builds, stages) = config.site.pools, _stages(config)
    cells, jobs = {build.id: build for build in builds}, defaultdict(set)
    entries = [entry for stage in stages for matrix in stage for entry in matrix["include"]]
    for entry in entries:
        cell, pool = cells[str(entry["job"])], str(entry["pool"])
        row, builder = cell.target.platform.row, entry["builder"]
        system = "macos" if row.built_on == ("macosx",) else row.cibuildwheel
        cannot = builder == "cibuildwheel" or (builder, system) == ("host", "windows")
        if cannot and system in _UNCONFINED and pools[pool].sandbox:
            jobs[pool, system].add(f"{cell.recipe}/*-{cell.target.platform}-{cell.target.variant}")
    text, notes, left = file.read_text("utf-8"), [], []
    for (pool, system), own in jobs.items():
        (every, why), name = _UNCONFINED[system], f"{pool}-{system}"
        header = re.search(rf"(?m)^\[pools\.{re.escape(pool)}[].]", text)
        if not header or name in pools or not pools[pool].select:
            left.append(f"Give {min(own)} a pool with `sandbox = false`, because {why}.")
            continue
        table = tomlkit.parse(text).unwrap()["pools"][pool]
        takes_all = "select" not in table and all(e["builder"] != "cross" for e in entries)
        table |= {"select": every if takes_all else sorted(own), "sandbox": False}
        if system == "macos":  # without it, cibuildwheel installs no Python
            table["pass-env"] = [*pools[pool].pass_env, "CI"]
        added = f"# Not confined, because {why}.\n{tomlkit.dumps({'pools': {name: table}})}\n"
        text = text[: header.start()] + added + text[header.start() :]
        notes.append(
            f"The pool {name} has `sandbox = false`, because {why}. "
            "Its builds can take the runner's role, which cannot publish."
        )
    file.write_text(text, "utf-8")
    return notes, left


def _secrets(settings: Iterable[str | None]) -> list[str]:
    """The variables that settings refer to, and those of the uploaders that they call."""
    text = "\n".join(filter(None, settings)).replace("$$", "")
    names = [n for n in re.findall(r"\$\{?([A-Z]\w*)", text) if not _OF_THE_RUNNER.fullmatch(n)]
    called = (own for tool, own in _UPLOADERS.items() if re.search(rf"\b{tool} ", text))
    return [*names, *(name for own in called for name in own)]


def _pinned() -> str | None:
    """A URL from which pip gets this very Nightwheel, if it has one.

    Its name will not do: on the public index that may be anybody's, and the jobs hold keys.
    """
    if not (text := metadata.distribution("nightwheel").read_text("direct_url.json")):
        return None
    record = json.loads(text)
    url, commit = record["url"], record.get("vcs_info", {}).get("commit_id")
    if folder := local_path(url):
        if not (folder / ".git").exists():
            return None
        clone = Repository(folder)
        url = clone.ask("remote", "get-url", "origin") or ""
        url = re.sub(r"^git@([^:]+):", r"https://\1/", url)
        commit = commit or clone.ask("rev-parse", "HEAD")
    if not is_remote(url) or url.startswith("file:"):
        return None
    url, hashes = without_credentials(url), record.get("archive_info", {}).get("hashes", {})
    if commit:
        return f"git+{url}@{commit}"
    return f"{url}#sha256={hashes['sha256']}" if "sha256" in hashes else url


def _unfit(config: Config, top: Path) -> Iterator[str]:
    for name in github.machine_bound(config):
        yield f"Name `matrix.python` and `matrix.platform` in {config.recipes[name].path}."
    for recipe in config.recipes.values():
        local = recipe.source.path or recipe.source.git
        if local and not is_remote(local) and not beside(recipe.path, local).is_relative_to(top):
            yield f"Give {recipe.path} a git URL: GitHub's runners will not have '{local}'."


def _steps(values: dict[str, object], secrets: Iterable[str], pinned: str | None) -> Sequence[str]:
    store = "" if values["has_store"] else "NIGHTWHEEL_STORE (s3://BUCKET), "
    steps = [
        "Deploy Nightwheel's deploy/bucket.yaml with this repository's subjects (docs/github.md).",
        "Give the repository the environments nightly, runner and release, limited to the default "
        "branch and the tags v*. Require reviewers for release.",
        f"Set the variables {store}AWS_REGION, NIGHTWHEEL_COORDINATOR_ROLE and "
        "NIGHTWHEEL_RUNNER_ROLE.",
    ]
    if names := sorted({*secrets} - {"GH_TOKEN"}):
        steps.append(f"Set the secrets {', '.join(names)}, in the environments that use them.")
    if not pinned:
        steps.append(
            f"Set the variable NIGHTWHEEL_SOURCE to a URL of Nightwheel {__version__}, such as "
            "git+https://HOST/nightwheel.git@COMMIT, since this one was not installed from one."
        )
    return [*steps, f"Commit {values['recipes']} and .github."]
