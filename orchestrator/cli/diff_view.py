"""What `diff` and `bisect` print of two wheels, as text or as Markdown."""

from collections.abc import Iterable, Iterator

from orchestrator.text.terminal import printable, spelt_out
from orchestrator.text.words import backticks, counted
from orchestrator.verify.comparison import Comparison

#: A sentence of our own, and the lines that follow it, which may hold anybody's words.
Block = tuple[str, list[str]]


def blocks(comparison: Comparison, *, whole: bool = False) -> Iterator[Block]:
    """The two wheels, what a user notices, the commits, and the members."""
    old, new, members = comparison.old, comparison.new, comparison.members
    is_one_name = old.file == new.file
    names = (
        f"{side.file}, from commit {side.commit[:10]}" if is_one_name and side.commit else side.file
        for side in (old, new)
    )
    yield "Compared:", list(map(spelt_out, names))
    if not comparison.differs:
        yield "Nothing changed, apart from what every nightly changes.", []
    elif summary := comparison.summary(whole=whole):
        yield "Changes:", summary
    lines = [f"{commit.sha[:10]} {commit.subject}".strip() for commit in comparison.commits]
    says_all = comparison.all_commits and all(commit.subject for commit in comparison.commits)
    if old.commit and new.commit and old.commit != new.commit and not says_all:
        lines.append(f"git log {old.commit[:10]}..{new.commit[:10]}")
    if lines:
        yield "Commits:", list(map(spelt_out, lines))
    if members:
        yield f"{counted(len(members), 'member')} changed:", comparison.member_lines(whole=whole)


def rendered(all_blocks: Iterable[Block], *, markdown: bool) -> Iterator[str]:
    """The blocks as lines. In Markdown others' words are fenced, so that they cannot mark up."""
    for sentence, lines in all_blocks:
        lines = list(map(printable, lines))
        if not markdown:
            yield from (sentence, *(f"  {line}" for line in lines))
            continue
        fence = backticks("\n".join(lines), 3)
        yield from (f"**{sentence}**", "", *([f"{fence}text", *lines, fence, ""] * bool(lines)))
