"""Work out each planned job's inputs."""

from collections.abc import Mapping

from packaging.version import Version

from orchestrator.model.job import Inputs, Job, digest_of
from orchestrator.model.plan import PlannedRecipe
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.system import environment


class PlannedInputs:
    """The inputs that some jobs would have if this process built them now, by job id.

    `pools` are those of the site file. For a remote pool the values of `pass-env` are taken to be
    this process's, as in hosted CI or Slurm. A served job has the inputs of the job that serves it.
    """

    def __init__(
        self,
        recipes: Mapping[str, PlannedRecipe],
        jobs: Mapping[str, Job],
        pools: Mapping[str, PoolSettings],
    ) -> None:
        self._recipes, self._jobs, self._pools = recipes, jobs, pools
        self._known: dict[str, Inputs] = {}

    def __getitem__(self, job_id: str) -> Inputs:
        job = self._jobs[self._jobs[job_id].serving_job]
        if job.id not in self._known:
            self._known[job.id] = self._of(job)
        return self._known[job.id]

    def _of(self, job: Job) -> Inputs:
        recipe = self._recipes[job.recipe]
        versions = {u.project: digest_of([Version(u.version).public, u.pin]) for u in job.upstreams}
        variables, private = self._variables(job)
        # Another machine must be able to finish a remote job, whatever variables it has.
        passed, presumed = ({}, private) if self._pool(job).can.remote else (private, {})
        return Inputs(
            project=job.project,
            target=_built_for(job),
            variant=str(job.target.variant),
            source=recipe.source.digest,
            subdirectory=recipe.source.subdirectory,
            settings=self._settings(job),
            variables=variables,
            passed=passed,
            presumed=presumed,
            upstreams=None
            if job.blocked and job.blocked.kind in ("upstream", "unplanned")
            else versions,
            upstream_files={u.project: digest_of([u.filename, u.sha256]) for u in job.upstreams},
            needs={self[n].project: self._need(job, n) for n in job.needs if n in self._jobs},
        )

    def _sharing(self, job: Job) -> list[Job]:
        return [self._jobs.get(f"{job.recipe}/{name}", job) for name in job.listed_for]

    def _need(self, job: Job, need_id: str) -> str | None:
        """A digest of the need, for the job and all that it serves, since any of them may build."""
        if not (own := self[need_id]).is_resolved:
            return None
        theirs = (self[n] for each in self._sharing(job) for n in each.needs if n in self._jobs)
        alike = (each for each in theirs if each.project == own.project and each.is_resolved)
        digests = sorted({each.portable_digest for each in (own, *alike)})
        return digest_of(digests) if digests[1:] else digests[0]

    def _settings(self, job: Job) -> str:
        """A digest of its settings and those of the jobs that it serves, which test its wheel."""
        dumps = (
            each.model_dump(mode="json", include={"settings", "axes"}, exclude_defaults=True)
            for each in self._sharing(job)
        )
        return digest_of(sorted(set(map(digest_of, dumps))))

    def unknown(self, job: Job) -> list[str]:
        """The variables that another machine passes to the job, and that this one does not have."""
        pool, build = self._pool(job), job.settings.build
        asked = dict.fromkeys((*pool.pass_env, *build.pass_env) if pool.can.remote else (), "")
        volatile = environment.matching(build.volatile_env, asked)
        return [n for n in asked if n not in volatile and not environment.matching((n,))]

    def _pool(self, job: Job) -> PoolSettings:
        name = pool_name(self._pools, job.id, job.target_id)
        return self._pools[name] if name else PoolSettings()

    def _variables(self, job: Job) -> tuple[dict[str, str], dict[str, str]]:
        """Digests of what the pool sets, and of what is secret or comes from the environment."""
        pool, build = self._pool(job), job.settings.build
        local = () if pool.can.remote else (*environment.TOOLCHAIN, *build.secrets)
        passed = environment.passed((*pool.pass_env, *build.pass_env, *local))
        if pool.container_args and build.builder == "cibuildwheel":
            passed["container-args"] = " ".join(pool.container_args)
        secret = environment.matching(build.secrets, pool.env)
        volatile = environment.matching(build.volatile_env, pool.env | passed).keys()
        salt = self._recipes[job.recipe].source.digest
        # A pool's value may extend the passed one, so a variable can have both.
        return {
            name: digest_of([None, pool.env[name]])
            for name in sorted(pool.env.keys() - secret.keys() - volatile)
        }, {
            name: digest_of([salt, name, passed.get(name), secret.get(name)])
            for name in sorted({*passed, *secret} - volatile)
        }


def _built_for(job: Job) -> str:
    """The parts of the job's target that its wheel depends on: for a pure one, no Python."""
    if job.is_sdist:
        return job.target_name
    kind, target = job.settings.build.kind, job.target
    parts = {"native": (target.python, target.platform), "pure": ()}.get(kind, (target.platform,))
    label = Version(job.version).local
    return "-".join(map(str, (*parts, target.variant))) + (f"+{label}" if label else "")
