import re

import pytest

from orchestrator.config.load import load_config
from orchestrator.model import placeholders
from tests.support.projects import write_files
from tests.support.tools import ROOT

NAMES = ("builders", "accelerators", "compiler-cache")
PAGES = {name: (ROOT / "docs" / f"{name}.md").read_text() for name in NAMES}
EXAMPLES = [
    text for page in PAGES.values() for text in re.findall(r"```toml\n(.*?)```", page, re.S)
]


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_examples_load(tmp_path, example):
    (tmp_path / "kernels").mkdir()
    name = "nightwheel.toml" if example.startswith("# recipes/nightwheel.toml") else "kernels.toml"
    files = {"core.toml": 'source.path = "../kernels"', name: example}

    assert "core" in load_config(write_files(tmp_path / "recipes", files)).recipes


def test_every_placeholder_is_described():
    assert [name for name in placeholders.NAMES if f"`{{{name}}}`" not in PAGES["builders"]] == []
