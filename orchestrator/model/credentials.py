"""The user and password in a URL: the one place that finds them.

People paste passwords as they are, with slashes and all, and a URL parser then takes a part of
the password for the host or the path. So nothing else may look for credentials in a URL.
"""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from orchestrator.errors import UsageError

_DOTTED = r"[\w-]+(?:\.[\w-]+)+\.?"
_END = r"(?=[/?#\s]|$)"
#: A host and port, which a password is unlikely to look like.
_SERVER = rf"(?:localhost|{_DOTTED}|\[[\da-f:.]+\])(?::\d+)?{_END}"
_ON_IN_THIS_URL = r"""(?:(?![,;"'][\w+]+://)\S)"""
#: Credentials end at the first `@` that a server follows, else at the last.
_CREDENTIALS = re.compile(
    rf"(?P<ssh>ssh)?://(?!{_SERVER}|[\w-]*{_END})"
    rf"(?P<typed>{_ON_IN_THIS_URL}*?(?=@{_SERVER})|{_ON_IN_THIS_URL}*(?=@))@",
    re.IGNORECASE,
)
#: What follows `://` in a URL that everybody reads alike. A later `@` can only be a part of the
#: path if nothing before the host can be a password.
_PLAIN = re.compile(rf"(?:[^/?#\[\]\s]*@)?[^@]*|(?:[\w.%-]+@)?{_DOTTED}/.*|/.*")
#: A password that begins with digits and a slash reads as a port and a path.
_LIKE_A_PORT = re.compile(r"://[\w.-]+:(\d+[/?#][^\s@]*)@")
_WITHOUT_SCHEME = re.compile(r"(?!file:)[^/\\]{2,}:.*@")


class AmbiguousUrlError(UsageError, ValueError):
    """A URL may hold a password that cannot be found. The message repeats no part of it."""


@dataclass(frozen=True)
class Credentials:
    """What stood before the `@` in a URL, as it was typed."""

    typed: str = field(repr=False)

    @property
    def login(self) -> tuple[str, str]:
        """The user and the password, decoded."""
        user, _, password = self.typed.partition(":")
        return unquote(user), unquote(password)

    @property
    def secrets(self) -> set[str]:
        """The password, or a token in the user's place, in each spelling that a log may show."""
        user, _, password = self.typed.partition(":")
        return {password or user, unquote(password or user)}


def split_credentials(text: str) -> tuple[str, list[Credentials]]:
    """A URL, or any text with URLs in it, without their credentials; and those credentials.

    The user of an ssh URL stays, because it is needed and no secret.
    """
    found: list[Credentials] = []

    def take_out(match: re.Match[str]) -> str:
        if match["ssh"] and (":" not in match["typed"] or match["typed"].startswith("git@")):
            return match[0]
        found.append(Credentials(match["typed"]))
        return f"{match['ssh'] or ''}://"

    return _CREDENTIALS.sub(take_out, text), found


def without_credentials(text: str) -> str:
    """What `split_credentials` leaves of the text, which is fit to be stored or shown."""
    return split_credentials(text)[0]


def possible_secrets(text: str) -> set[str]:
    """Every possible password in a text's URLs, for a text that we cannot refuse as unclear."""
    certain = (each.secrets for each in split_credentials(text)[1])
    return set(_LIKE_A_PORT.findall(text)).union(*certain)


def unambiguous(location: str) -> str:
    """A URL or path that a person typed, if it is certain where any credentials in it end."""
    _, is_url, rest = location.partition("://")
    if not is_url and _WITHOUT_SCHEME.match(location):
        raise AmbiguousUrlError("a URL with a password must begin with https:// or http://")
    if is_url and not _PLAIN.fullmatch(rest):
        raise AmbiguousUrlError(
            "cannot tell where the password in this URL ends; percent-encode spaces and "
            "/ ? # [ ] in a password (/ is %2F), and write an @ in the path as %40"
        )
    return location
