"""Make text from a build or a person fit for a public report."""

from orchestrator.environment import credentials, without_credentials
from orchestrator.process import Masker
from orchestrator.terminal import printable, without_escapes


class Cleaner:
    """Takes out credentials, and characters that would steer a terminal or reorder a line.

    The runner has masked the recipe's secrets; this covers text that was written elsewhere.
    """

    def __init__(self) -> None:
        self._masker = Masker(credentials())

    def __call__(self, text: str) -> str:
        return text and self._masker.mask_text(
            without_credentials(printable(without_escapes(text)))
        )
