"""Whatever a password holds, its URL is read rightly or refused, and no part of it is shown."""

from urllib.parse import quote, urlsplit

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from orchestrator.errors import UsageError
from orchestrator.model.credentials import split_credentials, unambiguous, without_credentials
from orchestrator.network.urls import as_url
from orchestrator.system import environment
from tests.support.cli import nightwheel

SCHEMES = st.sampled_from(["http", "https", "HTTPS", "git+https", "ssh", "ftp", "socks5"])
USERS = st.sampled_from(["me", "", "john.doe", "me@example.org", "localhost", "x-access-token"])
SERVERS = st.sampled_from(["example.org", "example.org:8443", "127.0.0.1:9", "[::1]", "forge:81"])
PATHS = st.sampled_from(["", "/", "/a/b.git", "/simple/{variant}/", "/a?b=c#d"])
MORE = settings(max_examples=200)


def passwords(*pieces):
    """Each `S` stands for something secret, which no other part of a URL here holds."""
    return st.lists(st.sampled_from(["S", "1", *pieces]), max_size=8).map(
        lambda p: "".join(p) + "S"
    )


ANY_PASSWORD = passwords(*"/?#@:[]%. \\'\"\n", "://", "é", "\N{ACCOUNT OF}", "%2F", "a.b")


@MORE
@given(SCHEMES, USERS, ANY_PASSWORD, SERVERS, PATHS)
@example("https", "john.doe", "12/S", "example.org", "/a.git")
@example("https", "me", "S@a.b/S", "example.org", "/a.git")
def test_a_typed_url_is_refused_or_loses_exactly_its_credentials(
    scheme, user, password, server, path
):
    url = f"{scheme}://{user}:{password}@{server}{path}"

    try:
        bare, found = split_credentials(unambiguous(url))
    except UsageError as error:
        bare, found = str(error), None

    assert "S" not in bare.removeprefix(scheme)
    if found is not None:
        assert (bare, found[0].typed) == (f"{scheme}://{server}{path}", f"{user}:{password}")


@MORE
@given(SCHEMES, USERS, ANY_PASSWORD, SERVERS, PATHS)
def test_any_password_works_once_it_is_percent_encoded(scheme, user, password, server, path):
    url = f"{scheme}://{user}:{quote(password, safe='')}@{server}{path}"

    bare, [credentials] = split_credentials(unambiguous(url))

    assert (bare, credentials.login) == (f"{scheme}://{server}{path}", (user, password))
    assert credentials.secrets == {password, quote(password, safe="")}
    assert "S" not in repr(credentials)


@MORE
@given(
    st.lists(st.tuples(passwords(*"/?#@:[]%"), SERVERS, PATHS), min_size=1), st.sampled_from(" ,")
)
def test_no_password_stays_in_a_message(urls, between):
    text = between.join(f"http://me:{word}@{server}{path}" for word, server, path in urls)

    cleaned = without_credentials(f"cannot read '{text}' as me@example.org")

    assert "S" not in cleaned
    assert cleaned.count("http://") == len(urls)
    assert cleaned.endswith("' as me@example.org")


@MORE
@given(passwords(*"/?#@:[]%"), SERVERS)
def test_an_index_is_never_asked_at_a_part_of_its_password(password, server):
    try:
        url = as_url(f"https://me:{password}@{server}/simple")
    except UsageError as error:
        url = str(error)
    else:
        assert urlsplit(url).netloc.endswith(f"@{server}")

    assert "S" not in without_credentials(url)


@pytest.mark.parametrize("location", ["me:S@example.org/a.git", "me:S/S@example.org:a.git"])
def test_a_password_without_a_scheme_is_refused(location):
    with pytest.raises(UsageError, match="must begin with https://"):
        unambiguous(location)


@pytest.mark.parametrize(
    "location",
    [
        "git@example.org:a/b.git",
        "ssh://me@example.org:22/a.git",
        "git+ssh://git@example.org/a.git@v1",
        "https://example.org/feed@Release/simple/",
        "file:///home/me@example.org/a",
        "C:\\Users\\me@example.org\\a",
        "../a:b@c",
    ],
)
def test_an_at_sign_is_no_password_by_itself(location):
    assert split_credentials(unambiguous(location)) == (location, [])


def test_a_requirement_over_ssh_keeps_its_user_and_its_ref():
    assert without_credentials(url := "git+ssh://git@forge:22/a.git@v1") == url


def test_a_token_in_the_users_place_is_the_secret():
    bare, [credentials] = split_credentials("git+https://token@example.org:8443/a.git@v1")

    assert (bare, credentials.secrets) == ("git+https://example.org:8443/a.git@v1", {"token"})
    with pytest.raises(UsageError, match="percent-encode"):
        unambiguous("https://to/ken@example.org/a.git")


def test_a_password_that_reads_as_a_port_is_masked_in_settings_and_refused_when_typed():
    url = "https://john.doe:123/SSS@localhost:9/simple"

    assert "123/SSS" in environment.credentials({"PIP_INDEX_URL": url})
    said = nightwheel("check", "core", "--index", url, code=2).stderr
    assert "percent-encode" in said
    assert "SSS" not in said


@pytest.mark.parametrize("command", ["verify", "explain", "publish", "init"])
def test_no_error_repeats_a_password(command, tmp_path):
    login = "john.doe:123/SSS" if command == "init" else "me:SSS"
    said = nightwheel(command, f"https://{login}@localhost:9/a.whl", code=2, cwd=tmp_path)
    assert "SSS" not in said.stdout + said.stderr
