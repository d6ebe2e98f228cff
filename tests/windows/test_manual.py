import re

import pytest

from orchestrator.config.load import load_config
from tests.support.projects import write_files
from tests.support.tools import ROOT

PAGE = (ROOT / "docs/windows-and-macos.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL), ids=len)
def test_the_examples_load(tmp_path, example):
    (tmp_path / "kernels").mkdir()
    name = "nightwheel.toml" if example.startswith("# recipes/nightwheel.toml") else "kernels.toml"
    files = {"core.toml": 'source.path = "../kernels"', name: example}

    assert "core" in load_config(write_files(tmp_path / "recipes", files)).recipes
