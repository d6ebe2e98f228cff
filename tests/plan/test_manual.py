"""The output of `matrix` that the manual shows."""

import re

import pytest

from tests.support.cli import nightwheel
from tests.support.projects import write_files
from tests.support.tools import ROOT


@pytest.mark.parametrize("name", ["recipes.md", "axes.md"])
def test_the_first_recipe_gives_the_jobs_that_the_page_shows(tmp_path, name):
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    recipe = re.search(r"(?s)```toml\n(.*?)```", page)[1]
    shown = re.search(r"(?s)\$ nightwheel matrix\n(.*?)(…|```)", page)[1]

    printed = nightwheel("matrix", "--recipes", write_files(tmp_path, {"kernels.toml": recipe}))

    assert shown
    assert printed.stdout.startswith(shown)
