"""The manual's examples of `check`, on a local index."""

import shlex

from tests.check.local_index import native
from tests.support.cli import nightwheel
from tests.support.manual import blocks, page

PAGE = page("waiting-for-wheels")


def test_the_replay_prints_what_the_manual_shows(index):
    old = {"uploaded": "2020-10-27"}
    index.wheel("torch", "1.7.0", native("cp38"), requires=["future"], **old)
    index.wheel("torch", "1.7.1", native("cp39"), uploaded="2020-12-10")
    index.wheel("torchvision", "0.8.1", native("cp38"), requires=["torch==1.7.0"], **old)
    index.wheel("torchtext", "0.6.0", requires=["torch"], **old)
    index.wheel("torchtext", "0.8.0", native("cp38"), requires=["torch"], **old)
    index.wheel("onnxruntime", "1.5.2", native("cp38"), **old)
    index.sdist("future", "0.18.2", **old)
    words = shlex.split(blocks("sh", PAGE)[1])[1:]
    done = nightwheel(*words, code=1, env={"PIP_INDEX_URL": index.url})
    assert done.stdout.startswith(blocks("text", PAGE)[1])


def test_the_other_commands_run(index, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "a"\ndependencies = ["kernels"]')
    index.wheel("kernels")
    for command in blocks("sh", PAGE)[::2]:
        words = shlex.split(command.replace("https://wheels.example.org", index.root))[1:]
        assert nightwheel(*words, env={"PIP_INDEX_URL": index.url}).stdout.endswith("Yes.\n")


def test_the_python_example_runs(index, monkeypatch, capsys, tmp_path):
    index.wheel("scipy", "1", native("cp314", "win_amd64"))
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "build.log").write_text("a.c:1:1: error: expected ';'\n")
    exec(*blocks("python", page("python-api")), {})
    assert capsys.readouterr().out == "compile\nscipy 1 has no free-threaded wheel\n"
