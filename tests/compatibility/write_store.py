"""Write the archive of a released format: `python -m tests.compatibility.write_store N COMMAND`.

COMMAND is that release's `nightwheel`, with the extra `provenance`. It needs CPython 3.11, 3.12 and
3.13 on manylinux_x86_64. Never run this to replace an archive.
"""

import json
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.cli import nightwheel
from tests.support.nights import COMPILE_ERROR, commit, git
from tests.support.projects import quick_project, write_files
from tests.support.wheels import make_wheel

_SITE = """
store = "../store"
[dashboard]
title = "Old nightlies"
[defaults]
build.kind = "pure"
matrix = { python = "3.11", platform = "manylinux_x86_64" }
"""
_SIGNING = '[provenance]\nkey = "../signing.pem"\n'
_CORE = """
source.git = "../core"
matrix.accelerator = ["cpu", "xpu"]
build.sdist = true
test.also = [
  { name = "smoke", command = "python -c 'import core'" },
  { name = "flaky", command = "exit 1", required = false, select = "*-xpu" },
]
"""
_APP = 'needs = "core"\nsource.git = "../app"\nmatrix.accelerator = ["cpu", "xpu"]\n'
_PLUGIN = 'needs = "app"\nsource.git = "../plugin"\nmatrix.accelerator = "cpu"\n'
_PLUGIN += 'axis.torch.values = ["2.8", "2.9"]\n'
_FAST = """
source.git = "../fast"
matrix = { python = ["3.11", "3.12", "3.13"], experimental = "*/cp313-*" }
build = { kind = "abi3", repair = "" }
"""
_AS_ABI3 = """
tag = tag.replace("cp311-cp311", "cp311-abi3")
files["fast/_native.abi3.so"] = files.pop("fast/_native" + suffix)
files["fast/__init__.py"] += b"import sys\\nassert sys.version_info < (3, 13)\\n"
"""
_FAILING = f'[[override]]\nselect = "*-xpu"\nbuild.before = "echo \\"{COMPILE_ERROR}\\"; exit 1"\n'


def live(folder, command):
    """Lead a site through five nights. Returns what `status`, `hold` and `fsck` then show."""

    def call(line, *more, code=0):
        options = {"cwd": folder, "env": {"GITLAB_USER_LOGIN": "test"}, "command": [command]}
        return json.loads(nightwheel(*line.split(), *more, "--json", code=code, **options).stdout)

    def recipes(**texts):
        write_files(folder / "recipes", {f"{name}.toml": text for name, text in texts.items()})

    def change(project, module):
        return commit(folder / project, {f"{project}/{module}.py": ""}, f"Add {module}")

    for name, needs in (("core", []), ("app", ["core"]), ("plugin", ["app"])):
        commit(quick_project(folder / name, name, native=False, dependencies=needs))
    commit(quick_project(folder / "fast", "fast", script=_AS_ABI3))
    for line in (
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out signing.pem",
        "pkey -in signing.pem -pubout -out signing.pub",
    ):
        subprocess.run(["openssl", *line.split()], cwd=folder, check=True)
    recipes(nightwheel=_SITE, core=_CORE, app=_APP, plugin=_PLUGIN, fast=_FAST)
    call("run --date 2026-03-01")

    recipes(nightwheel=_SITE + _SIGNING)
    change("core", "second")
    call("run --date 2026-03-02")
    call("hold app==1.0.1.dev20260302+cpu --reason", "used in a paper")

    change("core", "third")
    call("run --date 2026-03-03")
    change("core", "respun")
    call("rebuild core --ref main --reason", "a respin")
    recipes(plugin=_PLUGIN + 'build.env.TUNED = "1"\n')
    call("rebuild plugin/*.torch2.9 --reason", "other settings")
    call("prune --date 2026-03-03 --max-nights 2 --grace 0")

    change("app", "fourth")
    call("run --date 2026-03-04")
    recipes(app=_APP + _FAILING)
    call("rebuild app/*-xpu --reason", "a rebuild that fails", code=1)
    recipes(app=_APP)
    for name in ("core", "app"):
        git(folder / name, "tag", "v2.0")
    call("release core==2.0 app==2.0 --ref core=v2.0 --ref app=v2.0 --date 2026-03-04")
    call("promote core==2.0 app==2.0")
    call("release fast==3.0rc1 --ref main --date 2026-03-04")
    call(f"run --date 2026-03-04 --commit app={change('app', 'committed')}")
    call("publish", make_wheel(folder / "imported", "legacy", "0.9"))
    call("publish", make_wheel(folder / "imported", "legacy", "1.0.dev20260101"))

    call("yank core-1.0.1.dev20260302+cpu-py3-none-any.whl --reason", "wrong results")
    call("yank legacy-1.0.dev20260101-py3-none-any.whl --reason", "replaced by a better one")
    call("yank legacy-0.9-py3-none-any.whl --reason", "a slip")
    call("yank --undo legacy-0.9-py3-none-any.whl")

    recipes(app=_APP + _FAILING)
    call("run --date 2026-03-05", code=1)
    recipes(app=_APP)
    change("plugin", "mistimed")
    call("run --date 2026-03-20")
    call("discard --date 2026-03-20 --reason", "a typo")
    git(folder / "plugin", "reset", "--hard", "HEAD~")

    recipes(nightwheel=_SITE)
    runs = sorted(plan.stem for plan in (folder / "store/state/plans").iterdir())
    status = {run: call(f"status --date {run}", code=None) for run in runs}
    return {"status": status, "hold": call("hold"), "fsck": call("fsck")}


def without_this_machine(folder, command):
    names = {folder: "/site", Path(command).parents[1]: "/nightwheel"}
    names |= {sys.base_prefix: "/python", Path.home(): "/home"}
    names[f'"{socket.gethostname()}"'] = '"builder"'
    for path in [*folder.glob("store/**/*"), folder / "shown.json"]:
        if path.suffix in (".json", ".log", ".html", ".md") and ".sigstore" not in path.suffixes:
            text = path.read_text(encoding="utf-8")
            for private, plain in names.items():
                text = text.replace(str(private), plain)
            path.write_text(text, encoding="utf-8")


def main(number, command):
    def wanted(member):
        unwanted = {".work", "hooks"} & set(Path(member.name).parts) or ".git/logs" in member.name
        return None if unwanted else member

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "shown.json").write_text(json.dumps(live(folder, command)), encoding="utf-8")
        shutil.rmtree(folder / "imported")
        (folder / "signing.pem").unlink()
        without_this_machine(folder, command)
        with tarfile.open(Path(__file__).with_name(f"format-{number}.tar.xz"), "x:xz") as tar:
            for part in sorted(folder.iterdir()):
                tar.add(part, part.name, filter=wanted)


if __name__ == "__main__":
    main(*sys.argv[1:])
