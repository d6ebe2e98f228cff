import json
import re
import shlex
import subprocess
import sys

import pytest
from uv import find_uv_bin

from orchestrator.index.imports import ImportOptions, import_wheels
from orchestrator.index.journal import read_catalog
from orchestrator.model.accelerator import Variant
from orchestrator.model.base import now
from orchestrator.store import layout
from orchestrator.store.location import open_store
from orchestrator.verify.wheel import PROFILE_HEADER
from tests.support.cli import nightwheel, nightwheel_json
from tests.support.faults import Watched
from tests.support.index import add, candidate, day, listed
from tests.support.manual import blocks, page
from tests.support.projects import write_files
from tests.support.roles import TEMPLATE, template
from tests.support.wheels import make_wheel


def test_a_yank_says_why_it_takes_a_file_that_was_not_named(folder_store, tmp_path):
    core, app = candidate(tmp_path), candidate(tmp_path, "app", pins=["core"])
    add(folder_store, core, app)
    assert nightwheel("yank", core.filename, "--store", folder_store.location).stdout == (
        f"{app.filename}: yanked, since it needs one of the others\n{core.filename}: yanked\n"
    )


def test_the_manuals_commands_work_on_a_store_made_only_by_publish(tmp_path):
    old, new = (candidate(tmp_path / "dist", night=night).filename for night in (1, 2))
    lines = "".join(blocks("sh", page("keeping-the-index") + page("bad-days"))).splitlines()
    said = [nightwheel(*shlex.split(line)[1:], cwd=tmp_path).stdout for line in lines]
    assert f"{old}: published" in said[0]
    assert said[1:3] == [f"{new}: yanked\n", f"{new}: restored\n"]
    assert re.fullmatch(r"core==1.0.dev20260101 holds 1 file \(.*\): used in the paper\n", said[3])
    assert f"\nunlisted {old}\n" in said[7]
    assert said[8].startswith("Sound: 1 file of 1 project")
    assert listed(open_store(str(tmp_path / ".nightwheel"))) == {new: False}


def test_publish_lists_the_good_wheel_and_exits_1_for_the_bad_one(folder_store, tmp_path):
    good = make_wheel(tmp_path / "dist", "core")
    make_wheel(tmp_path / "dist", "evil", unrecorded=[("evil/extra.py", "")])
    arguments = ["publish", tmp_path / "dist", "--store", folder_store.location]
    core, evil = nightwheel_json(*arguments, code=1, cwd=tmp_path)["wheels"]
    assert (core["state"], evil["state"]) == ("published", "refused")
    assert evil["findings"][0]["rule"] == "record"
    assert (listed(folder_store), listed(folder_store, "evil")) == ({good.name: False}, {})


def test_publish_takes_a_waiver_but_no_variant_wheel(folder_store, tmp_path):
    info = "core-1.0.dist-info"
    files = {
        "core/__init__.py": "import core.gone",
        f"{info}/variant.json": '{"variants": {"a": 0}}',
    }
    wheel = make_wheel(tmp_path, "core", files=files)
    arguments = ["publish", "--store", folder_store.location, "--waive", "contents:core/*"]
    nightwheel(*arguments[:3], wheel, code=1, cwd=tmp_path)
    nightwheel(*arguments, wheel, cwd=tmp_path)
    variant = wheel.rename(wheel.with_stem(f"{wheel.stem}-a"))
    assert "no variant wheels" in nightwheel(*arguments, variant, code=1, cwd=tmp_path).stdout
    assert listed(folder_store) == {wheel.name: False}


def test_publish_hands_only_listed_wheels_to_after_publish_and_again_after_a_failure(tmp_path):
    good = make_wheel(tmp_path / "it's $HOME; dist", "core")
    make_wheel(good.parent, "evil", unrecorded=[("evil/extra.py", "")])
    site = f"after-publish = {json.dumps(f'{sys.executable} upload.py')}"
    failing = "raise SystemExit('the other index is down')"
    write_files(tmp_path, {"recipes/nightwheel.toml": site, "upload.py": failing})
    arguments = ["publish", good.parent, "--store", "store"]

    assert "the other index is down" in nightwheel(*arguments, code=3, cwd=tmp_path).stderr
    assert listed(open_store(str(tmp_path / "store"))) == {good.name: False}

    recording = "import json, sys; json.dump(sys.argv[1:], open('got', 'w'))"
    write_files(tmp_path, {"upload.py": recording})
    nightwheel(*arguments, code=1, cwd=tmp_path)
    assert json.loads((tmp_path / "got").read_text()) == [str(good)]


def imported(store, *wheels, **options):
    return [
        listing.refusal for _, listing in import_wheels(store, wheels, ImportOptions(**options))
    ]


@pytest.mark.parametrize(
    ("requirement", "refused"),
    [
        ("Core==1.0.dev20260101", True),
        ("core[x]==1.0.dev20260101+cu130; sys_platform == 'win32'", True),
        ("core==1.0.dev20260101; sys_platform == 'linux'", False),
        ("core==1.0.dev20260101; extra == 'all'", False),
        ("torch==2.0.dev20260101", False),
        ("numpy==2.0", False),
    ],
)
def test_a_pinned_nightly_must_be_listed_where_the_pin_holds(
    folder_store, tmp_path, requirement, refused
):
    wheel = make_wheel(
        tmp_path, "app", tag="py3-none-win_amd64", requires=[requirement], extras=["all"]
    )
    [refusal] = imported(folder_store, wheel, external={"torch"})
    assert (refusal and "which is not listed" in refusal) == (refused or None)


def test_night_variant_and_pins_are_read_from_the_wheel(folder_store, tmp_path):
    app = make_wheel(tmp_path, "app", "2.dev202601050330+rocm5.2", requires=["core==1.0"])
    assert imported(folder_store, app, make_wheel(tmp_path, "core")) == [None, None]
    [file], [need] = (read_catalog(folder_store, name).files for name in ("app", "core"))
    assert (file.night, file.variants, file.pins) == (day(5), ("rocm5.2",), {"core": "1.0"})
    assert (now().date() - need.night.day).days in (0, 1)


def test_an_extras_pin_counts_if_the_index_has_that_version(folder_store, tmp_path):
    requires = ["core==1.0; extra == 'all'", "numpy==2.0; extra == 'all'"]
    app = make_wheel(tmp_path, "app", requires=requires, extras=["all"])

    assert imported(folder_store, app, make_wheel(tmp_path, "core")) == [None, None]

    assert read_catalog(folder_store, "app").files[0].extra_pins == {"core": "1.0"}


def test_prune_refuses_a_date_after_tomorrow_unless_it_is_forced(folder_store, tmp_path):
    old, new = add(folder_store, candidate(tmp_path), candidate(tmp_path, night=2))
    command = ["prune", "--store", folder_store.location, "--date", day(9000)]

    assert "add --force" in nightwheel(*command, code=1, cwd=tmp_path).stderr
    assert f"would unlist {old}" in nightwheel(*command, "--dry-run", cwd=tmp_path).stdout
    assert listed(folder_store).keys() == {old, new}
    nightwheel(*command, "--force", cwd=tmp_path)
    assert listed(folder_store).keys() == {new}


def test_a_label_that_is_half_an_accelerator_needs_the_flag(folder_store, tmp_path):
    wheel = make_wheel(tmp_path, "core", "1.0+cu12")
    assert "give --variant" in imported(folder_store, wheel)[0]
    assert imported(folder_store, wheel, variants=[Variant("xpu")]) == [None]
    assert listed(folder_store, index="nightly/xpu") == {wheel.name: False}


def test_a_trial_build_is_refused(folder_store, tmp_path):
    wheel = make_wheel(tmp_path, wheel=lambda text: f"{text}{PROFILE_HEADER}: ci\n")
    assert "narrowed by the profile 'ci'" in imported(folder_store, wheel)[0]


def test_of_two_wheels_with_one_name_the_second_is_refused(folder_store, tmp_path):
    wheels = [make_wheel(tmp_path / name, files={"demo.py": name}) for name in "ab"]
    assert imported(folder_store, *wheels) == [
        None,
        f"{wheels[0]} has the same name and other bytes",
    ]


def test_a_publish_makes_as_many_requests_in_a_fuller_store(folder_store, tmp_path):
    def requests(night):
        made = []
        add(
            Watched(folder_store, lambda *call: made.append(call)), candidate(tmp_path, night=night)
        )
        return len(made)

    add(folder_store, candidate(tmp_path))
    few = requests(2)
    add(
        folder_store, *(candidate(tmp_path, name, n) for name in ("core", "a", "b") for n in (3, 4))
    )
    assert requests(5) == few


def test_the_template_lints_and_opens_only_the_public_part():
    command = [find_uv_bin(), "tool", "run", "cfn-lint@1.64.0", TEMPLATE]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    for prefix in ("", "/nightlies"):
        policy = template(BucketName="wheels", Prefix=prefix)["Resources"]["BucketPolicy"]
        statements = policy["Properties"]["PolicyDocument"]["Statement"]
        [public] = (statement for statement in statements if statement["Effect"] == "Allow")
        root = f"arn:aws:s3:::wheels{prefix}"
        assert public["Resource"] == [f"{root}/{part}*" for part in layout.PUBLIC]
