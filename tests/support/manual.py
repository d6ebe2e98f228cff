"""The manual's pages, for the tests that run their examples."""

import re

from tests.support.tools import ROOT


def page(name, heading=None):
    """A page's text, or its part from `heading` to the next heading of that level."""
    text = (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")
    return re.search(rf"(?ms)^(##+) {heading}\n(.*?)(?=^\1 |\Z)", text)[2] if heading else text


def blocks(language, text):
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)
