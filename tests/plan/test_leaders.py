"""Which build fills the compiler cache for which others."""

from orchestrator.config.load import load_config
from orchestrator.plan.jobs import github
from orchestrator.plan.jobs.sharing import leaders
from orchestrator.plan.matrix import expand
from tests.support.projects import write_files

DEFAULTS = """
    [defaults.matrix]
    python = ["3.12", "3.13", "3.14"]
    platform = "manylinux_x86_64"
"""


def configured(folder, site="", **texts):
    files = {f"{name}.toml": f'source.path = "."\n{text}' for name, text in texts.items()}
    return load_config(write_files(folder, {**files, "nightwheel.toml": site + DEFAULTS}))


def test_the_first_python_of_each_variant_leads_and_an_sdist_takes_no_part(tmp_path):
    config = configured(tmp_path, core='matrix.accelerator = ["cpu", "cu130"]\nbuild.sdist = true')

    assert leaders(expand(config).cells.values(), config.site.pools) == {
        f"core/cp3{minor}-manylinux_x86_64-{variant}": f"core/cp312-manylinux_x86_64-{variant}"
        for minor in (13, 14)
        for variant in ("cpu", "cu130")
    }


def test_nobody_leads_in_a_pool_without_the_cache(tmp_path):
    config = configured(tmp_path, "    pools.local.compiler-cache = false", core="")

    assert leaders(expand(config).cells.values(), config.site.pools) == {}


def test_leaders_take_no_more_stages_than_the_workflow_has(tmp_path):
    def sizes(depth):
        chain = {f"r{n}": f'needs = ["r{n - 1}"]' if n else "" for n in range(depth)}
        config = configured(tmp_path / str(depth), **chain)
        builds, _ = github.of_matrix(expand(config))
        stages = github.stages(builds, [b.id for b in builds], config.site.pools, with_leaders=True)
        return [len(stage[0]["include"]) for stage in stages]

    assert sizes(3) == [1, 3, 3, 2]
    assert sizes(4) == [3, 3, 3, 3]
