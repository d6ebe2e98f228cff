"""What the site's generator does not check: its navigation, and links to other files than pages."""

import re
import tomllib

from tests.support.tools import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_navigation_names_each_page_once():
    home, *sections = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"]

    named = [name for section in sections for names in section.values() for name in names]

    assert sorted(ROOT / name for name in (home, *named)) == sorted(PAGES)


def test_pages_link_only_to_files_that_the_site_has():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            file = (page.parent / link).resolve()
            is_copied = file.is_file() and file.is_relative_to(ROOT / "docs")
            assert file.suffix == ".md" or is_copied, f"{page.name}: write {link} as plain code"
