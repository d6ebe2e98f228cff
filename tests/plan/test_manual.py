"""The output of `matrix` that the manual shows."""

import re

import pytest

from tests.support.cli import nightwheel
from tests.support.manual import blocks, page
from tests.support.projects import write_files


@pytest.mark.parametrize("part", [("recipes",), ("accelerators", "Further axes")])
def test_the_first_recipe_gives_the_jobs_that_the_page_shows(tmp_path, part):
    recipe = blocks("toml", page(*part))[0]
    shown = re.search(r"(?s)\$ nightwheel matrix\n(.*?)(…|```)", page(*part))[1]

    printed = nightwheel("matrix", "--recipes", write_files(tmp_path, {"kernels.toml": recipe}))

    assert shown
    assert printed.stdout.startswith(shown)
