"""First recipes for a folder, a git URL or a package name."""

import json
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from tomlkit.items import Array

from orchestrator.config.checks import recipe_mistakes
from orchestrator.config.layers import Recipe
from orchestrator.config.load import RECIPE_NAME
from orchestrator.config.recipe import Defaults, RecipeFile, SourceTable
from orchestrator.config.site import SITE_FILE
from orchestrator.errors import ConfigError, NightwheelError, UsageError
from orchestrator.model.credentials import without_credentials
from orchestrator.model.settings import BuilderName, BuildSettings, Kind
from orchestrator.model.target import Platform
from orchestrator.plan.init import survey
from orchestrator.plan.init.address import relative, source_keys
from orchestrator.plan.init.own_settings import OwnSettings, Tables
from orchestrator.plan.init.survey import Package
from orchestrator.plan.sources import fetching, origins
from orchestrator.plan.sources.fetching import Checkout
from orchestrator.plan.sources.project import has_build_files, read_static
from orchestrator.plan.sources.reader import ReadRequest, identify
from orchestrator.system.files import make_room
from orchestrator.text.logs import log
from orchestrator.text.words import some

_MATRIX = """\
# Without this table: each Python that is installed, on this machine's platform.
# [matrix]
# python = ["3.12", "3.13", "3.14", "3.14t"]
# platform = ["{platform}"]  # any other needs a pool of such machines, or a cross build
"""
_PORTABLE = '# builder = "cibuildwheel"  # for wheels that also run on older systems than this one'
_IN_IMAGE = (
    "It builds in a container, with its own cibuildwheel settings and tests; `run` pulls the image "
    'if it is missing. To use this machine\'s compilers, set builder = "host".'
)
_TEST = """\
# Each wheel is installed and imported. For more:
# [test]
# requires = ["pytest"]
# command = "python -m pytest {source}/tests"
"""
_TORCH = """\
# To build against torch's nightly, and pin it:
# [upstream.torch]
# index = "https://example.org/whl/nightly/{variant}"
"""
_STAMP = "# `init --github` writes this file again, unless you have edited it ({:08x}).\n"


@dataclass(frozen=True, kw_only=True)
class Starter:
    """A first recipe: its file and text, and the project and kind of wheel that `init` found.

    `not_taken` are the project's cibuildwheel options that have no effect under it.
    """

    path: Path
    project: str
    kind: Kind
    builder: BuilderName
    text: str
    not_taken: Sequence[str] = ()
    notes: Sequence[str] = ()
    #: Whether an edited recipe was there, and stays.
    kept: bool = False


@dataclass(frozen=True, kw_only=True)
class InitRequest:
    """What `init` is asked to do.

    `packages`, or `everything`, chooses among a repository's packages. Without either, `confirm`
    asks the person at the terminal, if there is one. `runs_cibuildwheel(image, may_pull)` says
    whether this machine can run cibuildwheel in that image.
    """

    source: str
    folder: Path
    name: str | None = None
    ref: str | None = None
    subdirectory: str | None = None
    packages: Sequence[str] = ()
    everything: bool = False
    confirm: Callable[[str], bool] | None = None
    github: bool = False
    runs_cibuildwheel: Callable[[str, bool], bool] = lambda _image, _fetch: False


def write_recipes(request: InitRequest) -> list[Starter]:
    """Look at a source, and write a first recipe for it, or for each chosen package in it."""
    if (request.everything or request.packages) and (request.name or request.subdirectory):
        raise UsageError("--all and --package go with neither --name nor --subdirectory")
    if request.name is not None:
        _check_name(request.name)
    keys = source_keys(request.source, request.folder, request.ref, request.subdirectory)
    return _write_for(keys, request)


def write_again(request: InitRequest) -> list[Starter]:
    """Write each unedited recipe of the folder anew, from the source that it names."""
    starters = []
    for path in filter(_is_unedited, sorted(request.folder.glob("*.toml"))):
        old = tomlkit.parse(path.read_text("utf-8")).unwrap()
        if "checkout" in old:  # the package's folder is found anew with it
            del old["source"]["subdirectory"]
        starters += _write_for(old["source"], replace(request, name=path.stem))
    return starters


def _write_for(keys: Mapping[str, str], request: InitRequest) -> list[Starter]:
    with fetching.scratch_folder() as scratch:
        starters = _Source(keys, request, scratch).starters()
    for starter in starters:
        _check_name(starter.path.stem)
    return [_write(starter, again=request.github) for starter in starters]


class _Source:
    """A source that is fetched into `scratch`, and the recipes that its packages call for."""

    def __init__(self, keys: Mapping[str, str], request: InitRequest, scratch: Path) -> None:
        self.keys, self.request = keys, request
        file = RecipeFile(source=SourceTable.model_validate(keys))
        path = request.folder / "new.toml"
        self.recipe = Recipe(name=request.name or "new", path=path, file=file, defaults=Defaults())
        if mistakes := list(recipe_mistakes(self.recipe, {})):
            raise ConfigError(mistakes)
        self.checkout = _look_at(self.recipe, scratch / "source")
        self.packages = survey.packages_in(self.checkout.root)
        self.with_recipe = {n for n in self.packages if (request.folder / f"{n}.toml").exists()}

    def starters(self) -> list[Starter]:
        if not self.packages and (found := survey.checked_out_package(self.checkout.root)):
            return [self._around(*found)]
        chosen = self._chosen()
        return self._one_for_each(chosen) if chosen else [self._only_one()]

    def _chosen(self) -> list[Package]:
        """The packages to write recipes for; none if the source is taken as one package."""
        request, packages = self.request, self.packages
        if request.packages or (request.everything and packages):
            return survey.with_needs(packages, packages if request.everything else request.packages)
        if self.checkout.source.subdirectory or len(packages) < 2:
            return []
        if survey.is_package(self.checkout.root):
            others = [name for name, package in packages.items() if package.subdirectory]
            log.warning(f"the source also holds {some(others, 5)}; --all writes a recipe for each")
            return []
        offer = f"the source holds {len(packages)} packages:\n"
        for name, links in survey.links(packages.values(), packages).items():
            uses = "".join(f", {key} {' '.join(names)}" for key, names in links.items())
            offer += f"  {name} in {packages[name].subdirectory}{uses}\n"
        confirm = None if request.name else request.confirm
        if confirm and confirm(f"{offer}Write a recipe for each?"):
            return list(packages.values())
        raise UsageError(
            f"{offer}Give --all for a recipe each, or --package NAME for one and what it needs"
        )

    def _one_for_each(self, chosen: Sequence[Package]) -> list[Starter]:
        """A package that has a recipe already is left out, except with `--github`."""
        request, starters = self.request, []
        links = survey.links(chosen, self.with_recipe | {package.name for package in chosen})
        for package in chosen:
            if request.github or package.name not in self.with_recipe:
                inside = {"subdirectory": package.subdirectory} if package.subdirectory else {}
                head = {**links[package.name], "source": {**self.keys, **inside}}
                own = self.checkout.of_package(package.subdirectory)
                starters.append(_starter(package.name, head, own, request))
        if not starters:
            raise UsageError(f"each of these packages has its recipe in {request.folder} already")
        return starters

    def _only_one(self) -> Starter:
        checkout, packages = self.checkout, self.packages.values()
        if not has_build_files(checkout.package):
            folders = filter(has_build_files, sorted(checkout.package.glob("*/")))
            near = [folder.relative_to(checkout.root).as_posix() for folder in folders]
            near += [package.subdirectory for package in packages if package.subdirectory]
            hint = f"; did you mean --subdirectory {near[0]}?" if near else ""
            raise UsageError(f"the source has no pyproject.toml and no setup.py{hint}")
        project = read_static(checkout.package).name or self._asked_name()
        own = [each for each in packages if each.subdirectory == checkout.source.subdirectory]
        links = survey.links(own, self.with_recipe)[own[0].name] if own else {}
        kind = _published_kind(self.recipe.source, checkout)
        return _starter(project, {**links, "source": self.keys}, checkout, self.request, kind)

    def _asked_name(self) -> str:
        """The name that the project's build backend gives, or else that of its folder."""
        name = None
        try:
            with fetching.scratch_folder() as scratch:
                request = ReadRequest(self.recipe, BuildSettings())
                name = identify(request, self.checkout, scratch)[0].name
        except NightwheelError as error:
            log.warning("the recipe will need editing", why=str(error))
        return name or Path(self.request.source).resolve().stem

    def _around(self, table: Mapping[str, str], folder: str) -> Starter:
        """The recipe for a repository of release scripts, with the package as its checkout."""
        try:
            place = make_room(self.checkout.root, table["into"])
        except ValueError as error:
            raise UsageError(f"the workflow's checkout: {error}") from None
        fetching.fetch(SourceTable(git=table["git"], submodules=False), self.recipe.path, place)
        checkout = self.checkout.of_package(folder)
        project = read_static(checkout.package).name or Path(table["git"]).stem
        head = {"source": {**self.keys, "subdirectory": folder}, "checkout": {project: table}}
        files = (checkout.root / name for name in ("cibuildwheel.toml", ".cibuildwheel.toml"))
        config = next((relative(f, checkout.package) for f in files if f.is_file()), None)
        return _starter(project, head, checkout, self.request, config_file=config)


def _look_at(recipe: Recipe, into: Path) -> Checkout:
    """Fetch the source, with its submodules only if the package may lie in one or read one."""
    table = recipe.source
    checkout = fetching.fetch(table.replace(submodules=False, subdirectory=""), recipe.path, into)
    if _submodules(checkout):
        is_named = read_static(checkout.root / origins.folder_name(table.subdirectory)).name
        if not is_named and (table.subdirectory or has_build_files(checkout.root)):
            return fetching.fetch(table, recipe.path, into)
    return checkout.of_package(table.subdirectory)


def _submodules(checkout: Checkout) -> list[str]:
    is_git = checkout.source.kind == "git"
    return checkout.repository.submodules() if is_git and checkout.repository else []


def _starter(
    project: str,
    head: Tables,
    checkout: Checkout,
    request: InitRequest,
    kind: Kind | None = None,
    config_file: str | None = None,
) -> Starter:
    """The recipe that begins with `head`, and goes on with what the project itself says."""
    kind = kind or survey.kind_of_source(checkout.package)
    own = _own_settings(checkout, config_file, request)
    builder: BuilderName = "host"
    if kind != "pure" and (
        request.github
        or (own.named and request.runs_cibuildwheel(own.image, own.prepares_its_image))
    ):
        builder, named = "cibuildwheel", {"cibuildwheel-config": config_file} if config_file else {}
        tables: Tables = {"build": {"builder": builder, **named}}
        not_taken: list[str] = []
    else:
        tables, not_taken = own.for_host(project)
    if request.github:
        head = head | {"matrix": own.matrix(pure=kind == "pure")}
    else:
        not_taken += own.not_chosen()
    in_image = builder == "cibuildwheel" and bool(own.image) and not request.github
    is_torchs = kind != "pure" and survey.extends_torch(checkout.package)
    is_tested = "test-command" in own.named
    parts = [
        _head_text(head, checkout),
        _MATRIX.format(platform=Platform.host()) * (not request.github),
        _toml(tables | {"build": {"kind": kind, **tables.get("build", {})}}, builder == "host"),
        _TEST * (not is_tested),
        _TORCH * is_torchs,
        f"# Not taken from cibuildwheel's settings: {', '.join(not_taken)}.\n" * bool(not_taken),
    ]
    return Starter(
        path=request.folder / f"{request.name or canonicalize_name(project)}.toml",
        project=project,
        kind=kind,
        builder=builder,
        text="\n".join(filter(None, parts)),
        not_taken=not_taken,
        notes=["It extends torch; the recipe suggests an [upstream.torch]."] * is_torchs
        + [_IN_IMAGE] * in_image,
    )


def _own_settings(checkout: Checkout, config_file: str | None, request: InitRequest) -> OwnSettings:
    """Settings for an older cibuildwheel count as none, unless the recipe must build with them."""
    try:
        return OwnSettings(checkout.root, checkout.source.subdirectory, config_file)
    except UsageError as error:
        if request.github:
            raise
        log.warning("the recipe takes over none of the project's settings", why=str(error))
    with fetching.scratch_folder() as empty:
        return OwnSettings(empty, "")


def _toml(tables: Tables, suggest_portable: bool = False) -> str:
    document = tomlkit.item(tables)
    for table in (each for each in document.values() if isinstance(each, dict)):
        for value in table.values():
            if isinstance(value, Array) and len(value.as_string()) > 80:
                value.multiline(True)
    text = tomlkit.dumps(document)
    advice = '  # "native", "abi3", "platform" or "pure"' + f"\n{_PORTABLE}" * suggest_portable
    return re.sub(r"(?m)^kind = .*", lambda line: line[0] + advice, text, count=1)


def _head_text(head: Tables, checkout: Checkout) -> str:
    keys = {k: without_credentials(v) if k == "git" else v for k, v in head["source"].items()}
    links = {key: value for key, value in head.items() if isinstance(value, list)}
    text = _toml(links | {"source": keys})
    if submodules := _submodules(checkout):
        listed = json.dumps(submodules)
        text += f"# submodules = {listed}  # name those that the build needs, or write false\n"
    if "path" in keys:
        text += (
            "# A folder is built as it is. To follow a branch, write `git` in place of `path`.\n"
        )
    rest: Tables = {key: head[key] for key in ("checkout", "matrix") if key in head}
    return f"{text}\n{_toml(rest)}" if rest else text


def _published_kind(table: SourceTable, checkout: Checkout) -> Kind | None:
    if not table.sdist or origins.is_archive(table.sdist):
        return None
    from orchestrator.check import lookup

    files = lookup.list_files(Requirement(table.sdist).name)
    version = next((f.version for f in files if f.filename == checkout.source.origin), None)
    wheels = [f.filename for f in files if f.version == version and f.filename.endswith(".whl")]
    return survey.kind_of_wheels(wheels)


def _check_name(name: str) -> None:
    if f"{name}.toml" == SITE_FILE or not RECIPE_NAME.fullmatch(name):
        raise UsageError(f"'{name}' cannot be a recipe's name; choose another with --name")


def _write(starter: Starter, again: bool) -> Starter:
    """Write a recipe. One that exists is an error or, `again`, is replaced if it is unedited."""
    path = starter.path
    if path.exists():
        if not again:
            raise UsageError(f"{path} exists already; edit it, or choose another --name")
        if not _is_unedited(path):
            return replace(starter, kept=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_stamped(starter.text), encoding="utf-8")
    return starter


def _stamped(text: str) -> str:
    return f"{text}\n{_STAMP.format(zlib.crc32(text.encode()))}"


def _is_unedited(path: Path) -> bool:
    text = path.read_text("utf-8", errors="replace")
    return text == _stamped(text.rstrip("\n").rpartition("\n")[0])
