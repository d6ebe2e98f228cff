"""Git repositories, fetched so that no credential is written into them."""

import os
import re
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from tenacity import Retrying, retry_if_result, stop_after_attempt, wait_exponential

from orchestrator.errors import UnreachableError, UsageError
from orchestrator.model.credentials import split_credentials, without_credentials
from orchestrator.model.plan import Commit
from orchestrator.network.urls import local_path
from orchestrator.system import environment, process

_TIMEOUT = 3600
#: ssh and git:// have no limit of their own on a server that accepts and then says nothing.
FIRST_ANSWER = 60
_GREETING_LINES = 50
_GITLINK = "160000"
_NO_SUCH_REF = re.compile(
    r"couldn't find remote ref|not our ref|unadvertised object|invalid refspec"
)
_FORBIDDEN_NAME = re.compile(r"^error: invalid path ('.*')", re.MULTILINE)
_SYMBOLIC_REF = re.compile(r"ref: refs/(?:heads|remotes/origin)/(\S+)\t(\S+)")
#: The settings by which hosted CI lets a clone reach its server.
_FOR_LOGGING_IN = r"^(http|credential|url)\.|^core\.sshcommand$"
# A hook or a CI step may point these at another repository.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_SETTINGS = {
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
    "core.autocrlf": "false",
    "core.eol": "lf",
    "core.longpaths": "true",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
# A credential helper. An empty one goes before it, so that the user's own store no password.
_HELPER = (
    "!f() { printf 'username=%s\\npassword=%s\\n' "
    '"$NIGHTWHEEL_GIT_USER" "$NIGHTWHEEL_GIT_PASSWORD"; }; f'
)


def is_remote(location: str) -> bool:
    """Whether a git source is a URL, or `host:path` as ssh writes it; a drive letter is no host."""
    return bool(re.match(r"[\w@.+-]{2,}:", location))


@dataclass(frozen=True)
class Repository:
    """A git repository in a folder, and the remote that it fetches from.

    `url` and `settings`, which may hold credentials, reach git only through its environment.
    """

    folder: Path
    url: str = ""
    cancel: threading.Event | None = None
    settings: tuple[tuple[str, str], ...] = ()

    @property
    def public_url(self) -> str:
        """`url` without its credentials."""
        return without_credentials(self.url)

    def fetch(self, ref: str | None) -> str:
        """Fetch `ref` with its history and the tags, and return its commit."""
        if not (self.folder / ".git").exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            self.run("init", "--quiet", "--template=")
            self.run("remote", "add", "--", "origin", self.public_url)
        for name in _spellings(ref):
            if self._download(name):
                commit = self.run("rev-parse", "FETCH_HEAD^{commit}")
                self._deepen()
                return commit
        # A short hash, or `main~3`, is known only once all branches are here.
        self._download("+refs/heads/*:refs/remotes/origin/*")
        self._deepen()
        for name in (ref, f"origin/{ref}") if ref else ():
            if known := self.ask("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"):
                return known
        raise UsageError(f"{self.public_url} has no branch, tag or commit '{ref or 'HEAD'}'")

    def check_out(self, commit: str, submodules: Collection[str] | None = None) -> None:
        """Put a commit into the working tree, with the submodules in these folders, or all."""
        self._run_patiently("checkout", "--quiet", "--force", "--detach", commit)
        present = self.submodules()
        if unknown := [path for path in submodules or () if path not in present]:
            raise UsageError(
                f"{self.public_url} has no submodule '{unknown[0]}'; "
                f"it has {', '.join(present) or 'none'}"
            )
        if present and (submodules is None or submodules):
            paths = (f":(literal){path}" for path in submodules or ())
            self._run_patiently(
                "submodule", "update", "--init", "--recursive", "--force", "--", *paths
            )

    def submodules(self) -> list[str]:
        """The folders of the submodules of the commit that is checked out."""
        if not (self.folder / ".gitmodules").exists():
            return []
        entries = (e.partition("\t") for e in self.run("ls-files", "-z", "--stage").split("\0"))
        return [path for facts, _, path in entries if facts.startswith(_GITLINK)]

    def tags(self) -> list[str]:
        """The names of all tags, whether or not the commit descends from them."""
        return (self.ask("for-each-ref", "--format=%(refname:strip=2)", "refs/tags") or "").split()

    def tags_on_server(self) -> dict[str, str]:
        """The commit of each tag that the server has now. Raises UnreachableError."""
        listing = self._git(("ls-remote", "--tags", "--", self.public_url), FIRST_ANSWER)
        # An annotated tag has a second line, which gives its commit.
        lines = re.findall(r"(?m)^(\w+)\trefs/tags/([^\s^]+)", self._answer("ls-remote", listing))
        return {name: commit for commit, name in lines}

    def tips(self, ref: str | None) -> set[str]:
        """What `ref` names on the server now, without fetching; nothing if it does not say."""
        names = (ref or "HEAD", f"{ref or 'HEAD'}^{{}}")
        result = self._git(("ls-remote", "--", self.public_url, *names), FIRST_ANSWER)
        return {line.split()[0] for line in result.stdout.splitlines()} if result.ok else set()

    def is_default_branch(self, ref: str | None) -> bool:
        """Whether `ref`, or else the remote's HEAD, is its default branch.

        A folder's HEAD is whatever is checked out, so there the clone's origin decides.
        """
        if ref in ("main", "master") or (not ref and self._is_distant):
            return True
        listing = self._git(("ls-remote", "--symref", "--", self.public_url, "HEAD"), FIRST_ANSWER)
        lines = _SYMBOLIC_REF.findall(self._answer("ls-remote", listing))
        branches = {name: branch for branch, name in lines}
        default, head = branches.get("refs/remotes/origin/HEAD"), branches.get("HEAD", "")
        if not default and not re.search(r"\d\.[\dx]", head):
            default = head
        return (ref or head) in (default, "", "HEAD", "main", "master")

    def top(self) -> Path | None:
        """The top folder of the repository that `folder` lies in, if any."""
        found = self.ask("rev-parse", "--show-toplevel")
        return Path(found).resolve() if found else None

    def describe(self) -> str:
        """What `git describe` calls the commit that is checked out."""
        return self.ask("describe", "--tags", "--long", "--always", "--abbrev=40") or ""

    def commits(self, since: str, most: int | None = None) -> tuple[Commit, ...]:
        """The commits on the way from `since` to HEAD, newest first, not looking inside merges."""
        limit = [f"--max-count={most}"] if most else []
        lines = self.ask("log", "--first-parent", "--format=%H %s", *limit, f"{since}..HEAD", "--")
        pairs = (line.partition(" ") for line in (lines or "").split("\n") if line)
        return tuple(Commit(sha=sha, subject=subject[:200]) for sha, _, subject in pairs)

    def modes(self) -> dict[str, int]:
        """The mode that git has for each file that it tracks below `folder`, and in submodules."""
        listed = self.ask("ls-files", "-z", "--stage", "--recurse-submodules") or ""
        entries = (entry.partition("\t") for entry in listed.split("\0") if entry)
        return {name: int(facts.split()[0], 8) for facts, _, name in entries}

    def ask(self, *arguments: str) -> str | None:
        """Run git, and return its answer, or None if it has none."""
        result = self._git(arguments)
        # A repository that git will not read must not pass for a plain folder.
        is_answer = result.ok or "dubious ownership" in result.tail
        return self._answer(arguments[0], result) if is_answer else None

    def run(self, *arguments: str) -> str:
        """Run git, and return what it printed. Raises UnreachableError if it fails."""
        return self._answer(arguments[0], self._git(arguments))

    def _answer(self, command: str, result: process.Result) -> str:
        if result.ok:
            return result.stdout.strip("\r\n")
        where = self.public_url or self.folder
        if name := _FORBIDDEN_NAME.search(result.tail):
            raise UsageError(
                f"{where} has the file {name[1]}, whose name this system does not allow; "
                "rename it, or plan the night on another system"
            )
        said = " ".join(result.tail.split("\n")[-6:]) if result.ending == "exited" else "no answer"
        # It may name a submodule's URL, with credentials that no recipe gave.
        said = without_credentials(" ".join(said.split()))
        raise UnreachableError(f"git {command} failed for {where}: {said}")

    def _download(self, ref: str) -> bool:
        """Fetch a ref. False if the server has none of that name."""
        # Without old file contents a large history stays small, and `describe` still works.
        slim = ["--filter=blob:none"] if self._can_filter else []
        flags = ("--quiet", "--force", "--tags", "--update-shallow", *slim)
        result = self._with_retries(("fetch", *flags, "--", "origin", ref))
        if not result.ok and _NO_SUCH_REF.search(result.tail):
            return False
        self._answer("fetch", result)
        return True

    def _deepen(self) -> None:
        """Fetch the history and tags that a shallow clone lacks from where that was cloned.

        Versions are made from them. The user's own clone stays as it is.
        """
        if not (shallow := self.folder / ".git" / "shallow").exists():
            return
        said = ""
        folder = None if self._is_distant else local_path(self.url) or Path(self.url)
        if folder and (url := Repository(folder).ask("config", "remote.origin.url")):
            listed = Repository(folder).ask("config", "-z", "--get-regexp", _FOR_LOGGING_IN) or ""
            logins = tuple(entry.partition("\n")[::2] for entry in listed.split("\0") if entry)
            url = url if is_remote(url) else str(folder / url)
            whole = Repository(self.folder, url, self.cancel, logins)
            try:
                whole._run_patiently(
                    "fetch", "--quiet", "--tags", "--unshallow", "--", whole.public_url
                )
            except UnreachableError as error:
                said = f" ({error})"
        if shallow.exists():
            raise (UnreachableError if said else UsageError)(
                f"{self.public_url} is a shallow clone, which would give a wrong version; give "
                "actions/checkout `fetch-depth: 0`, set GIT_DEPTH to 0 in GitLab, or run "
                f"`git fetch --unshallow --tags` there{said}"
            )

    def _run_patiently(self, *arguments: str) -> None:
        self._answer(arguments[0], self._with_retries(arguments))

    def _with_retries(self, arguments: tuple[str, ...]) -> process.Result:
        return Retrying(
            retry=retry_if_result(self._may_pass),
            stop=stop_after_attempt(3),
            wait=wait_exponential(),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(self._git, arguments)

    def _may_pass(self, result: process.Result) -> bool:
        """Whether git failed in a way that a retry may mend."""
        is_final = _NO_SUCH_REF.search(result.tail) or _FORBIDDEN_NAME.search(result.tail)
        return self._is_distant and result.ending == "exited" and not (result.ok or is_final)

    @cached_property
    def _can_filter(self) -> bool:
        """Whether the server can leave out old file contents.

        Some versions of git fork endlessly if they ask that of a plain file server.
        """
        if not self._is_distant:
            return False
        # The server's abilities come first, and any number of refs after them.
        first: list[bytes] = []

        def keep(line: bytes) -> None:
            if b"< " in line and len(first) < _GREETING_LINES:
                first.append(line)

        listing = ("ls-remote", "--tags", "origin", "HEAD")
        asked = self._git(listing, FIRST_ANSWER, keep, GIT_TRACE_PACKET="1")
        if asked.ending != "exited" and not first:
            raise UnreachableError(f"{self.public_url} gave no answer in {FIRST_ANSWER} s")
        return any(re.search(rb"< fetch=.*\bfilter\b", line) for line in first)

    @property
    def _is_distant(self) -> bool:
        return is_remote(self.url) and not self.url.startswith("file:")

    def _git(
        self,
        arguments: tuple[str, ...],
        timeout: float = _TIMEOUT,
        output: Callable[[bytes], None] | None = None,
        **variables: str,
    ) -> process.Result:
        return process.run(
            ["git", *arguments],
            cwd=self.folder,
            env=self._environment() | variables,
            timeout=timeout,
            output=output,
            capture=True,
            secrets=environment.credentials(urls=[self.url]),
            cancel=self.cancel,
        )

    def _environment(self) -> dict[str, str]:
        settings = [*_SETTINGS.items(), *self.settings]
        if not self._is_distant:
            settings.append(("protocol.file.allow", "always"))
        env = {name: value for name, value in os.environ.items() if name not in _INHERITED}
        bare, found = split_credentials(self.url)
        if found:
            server = "{}://{}/".format(*urlsplit(bare))
            settings += [(f"credential.{server}.helper", helper) for helper in ("", _HELPER)]
            env["NIGHTWHEEL_GIT_USER"], env["NIGHTWHEEL_GIT_PASSWORD"] = found[0].login
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(settings, first):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        count = str(first + len(settings))
        return env | {"GIT_CONFIG_COUNT": count, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}


def _spellings(ref: str | None) -> list[str]:
    """The names to try for a ref. A number may mean a pull request or a merge request."""
    if match := re.fullmatch(r"#?(\d+)", ref or ""):
        return [match[0], f"refs/pull/{match[1]}/head", f"refs/merge-requests/{match[1]}/head"]
    return [ref or "HEAD"]
