"""The nightly's version: it must sort above what is released."""

from packaging.version import Version

from orchestrator.model.run_id import RunId
from orchestrator.model.target import Target


def base_of(declared: Version) -> str:
    """The release that a project at version `declared` is heading for."""
    epoch = f"{declared.epoch}!" if declared.epoch else ""
    release = declared.release
    if declared.pre in (None, ("a", 0)):
        if declared.post is not None and declared.is_devrelease:
            return f"{declared.base_version}.post{declared.post}"
        # `a0` is how projects such as PyTorch mark a release that is still to come.
        if declared.is_prerelease:
            return declared.base_version
        *head, last = (*release, 0, 0)[: max(len(release), 3)]
        return epoch + ".".join(map(str, (*head, last + 1)))
    assert declared.pre
    phase, number = declared.pre
    released = not declared.is_devrelease or declared.post is not None
    return f"{declared.base_version}{phase}{number + released}"


def nightly(declared: Version, night: RunId) -> str:
    """The public version of a night's wheels, for a project at version `declared`."""
    return f"{base_of(declared)}.dev{night.day:%Y%m%d}"


def for_job(version: str, target: Target, accelerated: bool) -> str:
    """A job's full version: with its variant as the label, if the platform has labels."""
    if accelerated and target.platform.row.has_variant_label:
        return str(Version(f"{version}+{target.variant}"))
    return version
