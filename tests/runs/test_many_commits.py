"""What a run asks of the store does not grow with the commit runs before it."""

from datetime import timedelta
from functools import partial

from orchestrator.model.purposes import COMMIT
from orchestrator.model.run_id import RunId
from orchestrator.store import layout, runs
from orchestrator.store.folder import FolderStore
from tests.support.nights import commit
from tests.support.trivial import use_trivial_builder


def note_keys(file):
    get, list_ = FolderStore.get, FolderStore.list

    def note(verb, keys):
        with file.open("a") as seen:
            seen.writelines(f"{verb} {key}\n" for key in keys)

    def noted_list(store, prefix):
        note("list", [entry.key for entry in list_(store, prefix)])
        return list_(store, prefix)

    use_trivial_builder()
    FolderStore.get = lambda store, key: note("get", [key]) or get(store, key)
    FolderStore.list = noted_list


def keys_seen(project, *arguments):
    """The keys that a command gets from the store, and those that its listings give."""
    (file := project.folder / "seen").write_text("")
    project.call(*arguments, prepare=partial(note_keys, file))
    return file.read_text().splitlines()


def test_the_commit_runs_of_earlier_days_are_neither_read_nor_listed(project):
    project.site("[retention]")
    source = project.add("core")
    project.call("run")
    [night] = runs.run_ids(project.store)
    for back in (15, 2):
        commit(source, {"note": str(back)})
        project.call("run", "--commit", "HEAD", "--date", night.day - timedelta(days=back))
    expired, earlier = runs.run_ids(project.store, COMMIT)

    commit(source, {"note": "the day's first, which prunes"})
    project.call("run", "--commit", "HEAD")
    assert runs.run_ids(project.store, COMMIT) == [earlier, RunId.first(night.day, COMMIT)]
    assert not [entry.key for entry in project.store.list("state/") if str(expired) in entry.key]

    commit(source, {"note": "the second"})
    seen = keys_seen(project, "run", "--commit", "HEAD")
    assert f"list {layout.plan(night)}" in seen
    assert not [line for line in seen if str(earlier) in line]
    assert f"get {layout.plan(earlier)}" not in keys_seen(project, "run", "--force")
