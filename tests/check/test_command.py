import re
import sys
import threading
from datetime import timedelta

import pytest

from orchestrator.check.api import Question, check
from orchestrator.cli.check_view import as_markdown, as_text
from orchestrator.errors import UnreachableError
from tests.check.local_index import native
from tests.support.cli import nightwheel, nightwheel_json, wait_until

GRID = {"pythons": "3.11,3.12", "platforms": "linux_x86_64,win_amd64"}


def test_without_axes_it_asks_about_this_python_and_needs_no_recipes(index):
    index.wheel("app", requires=["dep"])
    answer = nightwheel_json("check", "app", "--index", index.url, code=1)
    [target] = answer["targets"]
    assert (answer["available"], target["available"], target["blockers"]) == (False, False, ["dep"])
    assert target["python"].rstrip("t") == f"3.{sys.version_info.minor}"
    assert [(p["name"], p["version"], p["reason"]) for p in target["packages"]] == [
        ("app", "1.0", ""),
        ("dep", None, "is not on the index"),
    ]


def test_an_unreachable_index_is_exit_3_and_shows_no_password():
    done = nightwheel("check", "app", "--index", "http://me:s3cret@127.0.0.1:9/simple", code=3)
    assert done.stderr.startswith("error: cannot read http://127.0.0.1:9/simple/app/: ")
    assert "s3cret" not in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["a", "--as-of", "1/2/20"],
        ["a", "--wait", "soon"],
        ["a", "--python", "3.13", "3.14"],
        ["pylock.toml"],
    ],
)
def test_wrong_usage_is_exit_2(words):
    assert nightwheel("check", *words, code=2).stderr.startswith("error: ")


def test_the_grid_says_once_what_targets_share(index):
    index.wheel("app", requires=["core"])
    index.wheel("core", "1", native("cp311"), native("cp311", "win_amd64"))
    assert re.sub(r"\x1b\[\d+m", "", as_text(index.ask("app", **GRID))).splitlines()[:8] == [
        "                  3.11  3.12",
        "manylinux_x86_64  yes   no (1)",
        "win_amd64         yes   no (1)",
        "",
        "Wait for these projects:",
        "  core: 1 has wheels up to cp311 [3.12]",
        "    needed by app 1.0",
        "",
    ]


def test_an_indexs_words_stay_text(index):
    index.wheel("core", yanked="<b>@all</b> | [x](y)\n# \x1b[2J")
    answer = index.ask("core", **GRID)
    markdown = as_markdown(answer)
    assert "| manylinux_x86_64 | no (1) | no (1) |" in markdown
    assert r"(&lt;b&gt;@&#8203;all&lt;/b&gt; \| \[x\](y) #&#8203;  \[2J)" in markdown
    assert "\x1b[2J" not in as_text(answer)


def test_wait_sits_out_an_outage_and_returns_when_the_wheel_appears(index):
    def upload():
        wait_until(lambda: len(index.requests) > 1, "the second poll")
        index.wheel("core", "1", native())

    index.wheel("core", "1", native("cp311"))
    index.faults = [503]
    (uploader := threading.Thread(target=upload)).start()
    words = ["--python", "3.12", "--platform", "linux", "--wait", "2m", "--interval", "1s"]
    done = nightwheel("check", "core", "--index", index.url, *words)
    uploader.join()
    assert "waiting" in done.stderr
    assert done.stdout.endswith("Yes.\n")


def test_when_the_wait_is_over_the_last_word_stands(index):
    wait = timedelta(seconds=0.2)
    assert check(Question(requirements="a", indexes=index.url), wait=wait).available is False
    with pytest.raises(UnreachableError):
        check(Question(requirements="a"), wait=wait)
    index.login = "me:secret"
    with pytest.raises(UnreachableError, match="401"):
        check(Question(requirements="a", indexes=index.url), wait=timedelta(hours=6))
