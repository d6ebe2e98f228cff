"""Who runs this command, and which variables a project's own code may see."""

import getpass
import os
import re
import socket
import sys
from collections.abc import Iterable, Mapping
from fnmatch import translate
from functools import cache

from orchestrator.model.credentials import possible_secrets

_SYSTEM = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LANGUAGE", "LC_*"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "XDG_DATA_HOME"),
    *("PYENV_ROOT", "CARGO_HOME", "RUSTUP_HOME", "DEVELOPER_DIR", "SDKROOT"),
)
_WINDOWS = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP", "OS"),
    *("USERPROFILE", "USERNAME", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA", "PROGRAMFILES*"),
    *("COMMONPROGRAMFILES*", "PROGRAMW6432", "NUMBER_OF_PROCESSORS", "PROCESSOR_ARCHITECTURE"),
)
#: What a developer's command prompt sets, without which the `cl.exe` on PATH finds nothing.
_MSVC = (
    *("INCLUDE", "EXTERNAL_INCLUDE", "LIB", "LIBPATH", "DISTUTILS_USE_SDK", "MSSDK", "PLATFORM"),
    *("VSCMD_*", "VSINSTALLDIR", "VS???COMNTOOLS", "VISUALSTUDIOVERSION", "DEVENVDIR"),
    *("VCINSTALLDIR", "VCIDEINSTALLDIR", "VCTOOLS*", "WINDOWSSDK*", "WINDOWSLIBPATH"),
    *("UCRTVERSION", "UNIVERSALCRTSDKDIR", "NETFXSDKDIR", "EXTENSIONSDKDIR"),
)
#: On another system these would mislead a compiler, or a cross build.
_ONLY_ON = {"win32": _MSVC, "darwin": ("MACOSX_DEPLOYMENT_TARGET",)}
#: Those that every build gets, and that choose its compiler, its SDK or its oldest system.
TOOLCHAIN = (
    *("DEVELOPER_DIR", "SDKROOT"),
    *(_ONLY_ON["darwin"] if sys.platform == "darwin" else ()),
    *(("VCTOOLSVERSION", "WINDOWSSDKVERSION") if sys.platform == "win32" else ()),
)
PROXY = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("PIP_CERT", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS"),
)
PACKAGE_INDEX = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX", "PIP_TRUSTED_HOST"),
    *("PIP_CONFIG_FILE", "PIP_DEFAULT_TIMEOUT", "PIP_TIMEOUT", "PIP_CACHE_DIR"),
    *("UV_INDEX", "UV_INDEX_*", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"),
    *("UV_INSECURE_HOST", "UV_CONFIG_FILE", "UV_HTTP_TIMEOUT", "UV_CACHE_DIR", "UV_OFFLINE"),
    "UV_PYTHON_INSTALL_DIR",
)
_ALLOWED = (*_SYSTEM, *_WINDOWS, *PROXY, *CERTIFICATES, *PACKAGE_INDEX)
#: The keys to the store and the engine, and the signing key, which no recipe can ask for.
_WITHHELD = {
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_*", "AWS_SE*_TOKEN", "AWS_WEB_IDENTITY_*"),
    *("AWS_CONTAINER_*", "AWS_SHARED_CREDENTIALS_FILE", "ACTIONS_ID_TOKEN_*", "TEMPORAL_*"),
    "NIGHTWHEEL_SIGNING_KEY",
}
#: The lines of the signing key.
_masked: set[str] = set()
#: Passed on only by their full names, never by a glob.
_GUARDED = ("AWS_*", "GIT_*", "GH_*", "GITHUB_TOKEN", "ACTIONS_*", "CI_JOB_TOKEN", "SSH_*")

#: What uploads with, which no launcher gets, and what one gets only if it is named.
_UPLOADING = (
    "TWINE_*",
    "UV_PUBLISH_*",
    "POETRY_PYPI_*",
    "HATCH_INDEX_*",
    "FLIT_*",
    "PDM_PUBLISH_*",
)
_reserved = {"*TOKEN*", "*PASSWORD*", "*SECRET*", "*API_KEY*"}
_REFERENCE = re.compile(r"(?:\$\{?|%(?=\w+%))([A-Za-z_]\w*)")

SECRET_NAME = re.compile(r"(?i)token|secret|passw|credential|(_|^)(pass|pat|auth|(api)?key)(_|$)")
_CREDENTIAL = re.compile(
    r"(?!GIT_CONFIG_KEY_)(AWS|TEMPORAL|GIT|GH|GITHUB|ACTIONS|UV_INDEX)_.*(KEY|TOKEN|PASSWORD)"
)


def matching(patterns: tuple[str, ...], environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variables whose names match any of the globs, in any case."""
    wanted = _any_of(tuple(patterns))
    return {name: environ[name] for name in environ if wanted.match(name)}


@cache
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)) or "(?!)", re.IGNORECASE)


def withhold(name: str | None, values: Iterable[str]) -> None:
    """From now on, give no build this variable, and show these values in no log."""
    _WITHHELD.update([name] if name else ())
    _masked.update(values)


def withheld(environ: Mapping[str, str]) -> dict[str, str]:
    """Those of the variables that no build ever gets."""
    return matching(tuple(_WITHHELD), environ)


def allowed(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variables that every build gets: locale, proxy, certificate and package-index settings,
    and what a system needs to run.
    """
    found = matching((*_ALLOWED, *_ONLY_ON.get(sys.platform, ())), environ)
    refused = withheld(found)
    return {name: value for name, value in found.items() if name not in refused}


def passed(patterns: tuple[str, ...]) -> dict[str, str]:
    """The variables that a recipe or a pool asks for, as far as it may have them."""
    found = matching(patterns)
    refused = {*(matching(_GUARDED, found).keys() - set(patterns)), *withheld(found)}
    return {name: value for name, value in found.items() if name not in refused}


def reserve(texts: Iterable[str]) -> None:
    """From now on, keep from launchers the variables that these hooks or alert URLs refer to."""
    _reserved.update(name for text in texts for name in _REFERENCE.findall(text))


def for_launcher(command: str, asked: tuple[str, ...]) -> dict[str, str]:
    """This process's variables without its keys and tokens, since Slurm forwards them all.

    The store's keys stay, and what the command refers to or builds have `asked` for.
    """
    wanted = allowed() | passed(asked) | matching(tuple(_REFERENCE.findall(command)))
    refused = matching(tuple(_reserved)).keys() - wanted.keys()
    refused |= matching((*_WITHHELD, *_UPLOADING)).keys()
    refused -= matching(("AWS_*",)).keys()
    return {
        name: value
        for name, value in os.environ.items()
        if name not in refused and not any(line in value for line in _masked)
    }


def of_the_site(command: str) -> set[str]:
    """The names of the site's keys, and of its tokens unless the command refers to them."""
    return (os.environ.keys() - for_launcher(command, ()).keys()) | withheld(os.environ).keys()


def credentials(environ: Mapping[str, str] = os.environ, urls: Iterable[str] = ()) -> set[str]:
    """Values that no log may show: store, engine, git and signing keys, and passwords.

    The passwords are those of proxies and indexes, and those in `urls`.
    """
    found = {value for name, value in environ.items() if _CREDENTIAL.match(name)} | _masked
    for value in (*matching((*PROXY, *PACKAGE_INDEX), environ).values(), *urls):
        found |= possible_secrets(value)
    return long_enough(found)


def tokens(variables: Mapping[str, str]) -> list[str]:
    """The names of those that hold a URL's password, or are named like a secret and are no path."""
    return [
        name
        for name, value in variables.items()
        if credentials({}, [value]) or (SECRET_NAME.search(name) and re.match(r"[^/~].{7}", value))
    ]


def secrets(
    named: tuple[str, ...], *given: Mapping[str, str], urls: Iterable[str] = ()
) -> set[str]:
    """The secrets of a command with these variables: the `named` ones, keys, and passwords."""
    values = (value for each in (os.environ, *given) for value in matching(named, each).values())
    theirs = (credentials(each, urls=each.values()) for each in given)
    return long_enough(values).union(credentials(urls=urls), *theirs)


def long_enough(values: Iterable[str], least: int = 6) -> set[str]:
    """The lines of these values that may be secrets. Shorter ones are ordinary words too."""
    lines = (line.strip() for value in values for line in value.splitlines())
    return {line for line in lines if len(line) >= least}


def masked(variables: Mapping[str, str]) -> set[str]:
    """The values of passed variables that no log may show. A diagnosis needs the paths."""

    def is_path(value: str) -> bool:
        # Unlike `Path.exists`, it never raises.
        return os.sep in value and os.path.exists(value.split(os.pathsep)[0])  # noqa: PTH110

    return long_enough((value for value in variables.values() if not is_path(value)), 8)


def who() -> str:
    """Who is running this command: the person behind a hosted CI run, else `user@host`."""
    if actor := os.environ.get("GITHUB_TRIGGERING_ACTOR") or os.environ.get("GITLAB_USER_LOGIN"):
        return actor
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (OSError, KeyError):
        user = "unknown"
    return f"{user}@{socket.gethostname()}"
