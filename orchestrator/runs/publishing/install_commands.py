"""The pip command that installs a night's wheels."""

from collections import defaultdict
from collections.abc import Collection

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name

from orchestrator.config.site import Site
from orchestrator.index.lookup import index_url
from orchestrator.model.attempt import Wheel
from orchestrator.model.requirements import readable_requirements
from orchestrator.report.overview import Overview
from orchestrator.store import layout
from orchestrator.store.base import Store
from orchestrator.system import process


def install_commands(store: Store, site: Site, overview: Overview) -> dict[str, str]:
    """The command for each variant.

    Beside another index the versions are pinned, or a newer release would win.
    """
    listed = [(row.job, row.condition.wheel) for row in overview.wheel_rows if row.listed]
    wheels = {job.project: wheel for job, wheel in listed if wheel}
    has_others = site.third_party and overview.night.purpose.is_rolling
    alone = has_others or not any(_needs_others(store, w, wheels) for w in wheels.values())
    wanted: dict[str, dict[str, None]] = defaultdict(dict)
    for job, _ in listed:
        requirement = (
            job.project
            if alone and overview.night.purpose.is_rolling
            else f"{job.project}=={job.public_version}"
        )
        wanted[str(job.index_target.variant)][requirement] = None
    flag = "--index-url" if alone else "--extra-index-url"
    return {
        variant: process.display(
            [
                "pip",
                "install",
                "--pre",
                flag,
                index_url(store, site.public_url, overview.plan.channel, variant),
                *names,
            ]
        )
        for variant, names in wanted.items()
    }


def _needs_others(store: Store, wheel: Wheel, ours: Collection[str]) -> bool:
    metadata = store.get(f"{layout.file(wheel.sha256, wheel.filename)}.metadata")
    texts = parse_email(metadata.data)[0].get("requires_dist", ()) if metadata else ()
    required = (r for r in readable_requirements(texts) if "extra" not in str(r.marker))
    return any(canonicalize_name(requirement.name) not in ours for requirement in required)
