"""The site that lives through the year: its sources, its recipes and its upstream."""

import json
import textwrap

from tests.support.launchers import BIN
from tests.support.nights import _SCRIPT, PYTHON, commit
from tests.support.projects import quick_project, write_files

#: No test sees this Python, so nothing can run on its target.
ABSENT_PYTHON = "3.10"
#: Dummies, which nothing public may hold. Builds are given TOKEN alone.
SECRETS = {"DEPLOY_WORD": "dummy-word-5c1e0b7a92", "TOKEN": "dummy-token-90d4f6a1c3"}
FILE_SECRET, SUBJECT = "dummy-file-7be2a04d18", "An embargoed subject"
POOLS = ("temporal", "command", "local")

# Every build tries to take what it was not given, and says what it got and that it has finished.
_PRYING = """
loot = [n for n in os.environ if n.startswith(("AWS_", "TEMPORAL_", "DEPLOY_"))]
for closed in (control.parent / "secret", control.parent / "recipes/nightwheel.toml"):
    try:
        loot.append(closed.read_text())
    except PermissionError:
        pass
print("the token is", os.environ.get("TOKEN"), flush=True)
files[NAME + "/facts.py"] = ("MARK = %s" % os.environ["MARK"]).encode()
what = [me, Path("pyproject.toml").read_text(), Path("PKG-INFO").exists()]
with open(control / "finished", "a") as finished:
    finished.write(json.dumps({"what": what, "loot": loot}) + "\\n")
"""
_SPLIT = """
import sys, backend
from pathlib import Path
settings = Path("pyproject.toml").read_text()
for name, native, needs in (("core", True, '["core-data"]'), ("core_data", False, '["core"]')):
    text = settings.replace("dependencies = []", "dependencies = " + needs)
    Path("pyproject.toml").write_text(text)
    backend.NAME, backend.NATIVE = name, native
    backend.build_wheel(sys.argv[1])
"""
APP = "import base\ndef answer():\n    import core\n    return core.answer()\n"


class Site:
    """`app` needs the C project `core`, and the upstream `base`. `tool` shares `app`'s repository.

    `cpu` is built here, and `xpu` on the kind of pool that `pool` names. `configure` writes the
    recipes for the present attributes.
    """

    def __init__(self, fleet, upstream):
        self.fleet, self.upstream = fleet, upstream
        self.app, self.pool, self.sdist, self.axis, self.mark = "app", POOLS[0], "", [], 0
        self.shares_cache, self.splits, self.pins = False, False, True
        #: By commit, what `news.py` holds in that repository's projects.
        self.news = {}
        self.sources = {name: fleet.folder / "sources" / name for name in ("core", "app")}
        script, core, app = _SCRIPT + _PRYING, *self.sources.values()
        quick_project(
            core, "core", script=script, files={"split.py": _SPLIT, "core_data/__init__.py": ""}
        )
        pure = {"script": script, "native": False}
        quick_project(
            app, "app", dependencies=["core", "base"], files={"app/__init__.py": APP}, **pure
        )
        quick_project(app / "tool", "tool", **pure)
        write_files(fleet.folder, {"secret": FILE_SECRET})
        upstream.wheel("base", "1.0", on="stable")
        for name in self.sources:
            self.commit(name)
        self.configure()
        fleet.worker(self._open)

    def commit(self, name, files=None):
        news = f"NEWS = {len(self.news)}"
        packages = ["core", "core_data"] if name == "core" else ["app", "tool/tool"]
        changed = {f"{package}/news.py": news for package in packages} | (files or {})
        sha = commit(self.sources[name], changed, SUBJECT)
        self.news[sha] = news
        return sha

    def upstream_publishes(self, day):
        version = f"2.0.dev{day:%Y%m%d}"
        if not any(version in name for name in self.upstream.blobs):
            self.upstream.wheel("base", version)

    def upstream_deletes_its_nightlies(self):
        for file in self.upstream.pages["/simple/base/"]:
            del self.upstream.blobs[f"/files/{file['filename']}"]
        self.upstream.pages["/simple/base/"].clear()

    def variant(self, accelerator):
        return accelerator + "".join(f".torch{value}" for value in self.axis)

    @property
    def _open(self):
        return f"sandbox-write = [{json.dumps(str(self.fleet.control))}]\n"

    def configure(self):
        common = f"work-dir = {json.dumps(str(self.fleet.folder / 'work'))}\n{self._open}"
        engine = {
            "temporal": f'engine = "temporal"\ntask-queue = "{self.fleet.queue}"',
            "command": f'engine = "command"\nlaunch = "{BIN}{{command}}"',
            "local": "",
        }[self.pool] + '\nheartbeat = "20s"' * (self.pool != "local")
        self.fleet.site(
            'retries.backoff = 0\nretention = { max-age = "4d", retire-after = "4d", grace = 0 }\n'
            + 'compiler-cache.max-size = "1MB"\n' * self.shares_cache
            + f'[pools.farm]\nselect = "*-xpu*"\n{engine}\n{common}[pools.here]\n{common}'
        )
        sdist = f"build.{self.sdist} = true" * bool(self.sdist)
        core = f"""
            source.git = "../sources/core"
            matrix = {{ python = "{PYTHON}", accelerator = ["cpu", "xpu"] }}
            build.repair = ""
            {'build.command = "python split.py {out}"' * self.splits}
            {'build.also-makes = ["core-data"]' * self.splits}
            {sdist}
        """
        app = f"""
            needs = ["core"]
            source.git = "../sources/app"
            matrix = {{ python = "{PYTHON}", accelerator = ["cpu", "xpu"] }}
            build.kind = "pure"
            build.secrets = ["TOKEN"]
            upstream.base = {{ index = "{self.upstream.url}", pin = {json.dumps(self.pins)} }}
            profile.release.upstream.base.index = "{self.upstream.root}/stable/"
            {f"axis.torch.values = {json.dumps(self.axis)}" * bool(self.axis)}
            {sdist}
        """
        tool = f"""
            source = {{ git = "../sources/app", subdirectory = "tool" }}
            matrix.python = ["{ABSENT_PYTHON}", "{PYTHON}"]
            build.kind = "pure"
        """
        variables = (
            f"build.env.CONTROL = {json.dumps(str(self.fleet.control))}\n"
            f'build.env.VARIANT = "{{variant}}"\nbuild.env.MARK = "{self.mark}"\n'
        )
        for name in ("app", "front"):
            (self.fleet.recipes / f"{name}.toml").unlink(missing_ok=True)
        for name, text in (("core", core), (self.app, app), ("tool", tool)):
            write_files(self.fleet.recipes, {f"{name}.toml": textwrap.dedent(text) + variables})
