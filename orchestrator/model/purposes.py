"""The purposes that a run can have, and all that each does differently.

Code asks a purpose for the behaviour that it needs, and never which purpose it is. The constants
are for starting a run of a purpose, and for listing its runs.
"""

from dataclasses import dataclass

from orchestrator.model import channels

#: The serials that each purpose has in a day.
SERIALS = 1000


@dataclass(frozen=True, kw_only=True)
class Purpose:
    """What a run is for: a night, a release, or the wheels of one commit."""

    #: As JSON and provenance state it.
    name: str
    #: The serial of the day's first run.
    first_serial: int
    #: What a sentence calls such a run.
    noun: str = "run"
    #: What a report calls one run; a template of `run` and `commit`.
    heading: str
    #: Where the run lists its wheels; a template of `commit`.
    channel: str

    #: The recipes' profile that is laid over them, if any.
    profile: str | None = None
    #: Each run is compared with the last one, and keeps the wheels of recipes that are unchanged.
    follows_last_run: bool = False
    #: Taking the run up again adds the recipes and targets that are new or could not be planned.
    plan_grows: bool = False
    #: The run builds only what it was asked for, and takes what that needs from other runs.
    borrows_needs: bool = False
    #: Recipes that ask for an sdist get one.
    builds_sdists: bool = True
    #: `rebuild` may give a recipe other source.
    may_change_source: bool = True

    #: Builds may use what earlier builds left in a cache, and the run trims the compiler cache.
    uses_caches: bool = True
    #: Its jobs wait while the latest night needs their pool.
    gives_way: bool = False

    #: No file is listed until every required job has passed.
    lists_all_or_nothing: bool = False
    #: Once listed, a version keeps its source and its sdist for good.
    is_final: bool = False
    #: Users install its wheels by name alone. `after-publish` and third-party pages follow them.
    is_rolling: bool = False
    #: The run enters the history, can be the front page and the commands' default, and alerts.
    makes_history: bool = False
    #: The run ends by applying the site's retention.
    prunes: bool = True
    #: Retention keeps it for `commit-max-age` rather than `max-age`.
    is_short_lived: bool = False
    #: A day may have hundreds, so their plans lie apart, and only the day's first prunes.
    is_frequent: bool = False


NIGHTLY = Purpose(
    name="nightly",
    first_serial=0,
    noun="night",
    heading="Night {run}",
    channel=channels.NIGHTLY,
    follows_last_run=True,
    plan_grows=True,
    is_rolling=True,
    makes_history=True,
)
RELEASE = Purpose(
    name="release",
    first_serial=SERIALS + 1,
    heading="Release run {run}",
    channel=channels.TEST,
    profile="release",
    borrows_needs=True,
    uses_caches=False,
    lists_all_or_nothing=True,
    is_final=True,
    prunes=False,
)
COMMIT = Purpose(
    name="commit",
    first_serial=2 * SERIALS + 1,
    heading="Commit {commit:.10}, run {run}",
    channel=channels.of_commit("{commit}"),
    borrows_needs=True,
    builds_sdists=False,
    may_change_source=False,
    gives_way=True,
    is_short_lived=True,
    is_frequent=True,
)
#: In the order of their serials.
PURPOSES = (NIGHTLY, RELEASE, COMMIT)
