"""List in `release` the very files that `test` has, after those that they pin."""

from collections.abc import Collection, Mapping

from orchestrator.errors import RefusedError
from orchestrator.index.catalog.commit import commit, read_sound
from orchestrator.index.catalog.document import Catalog, File, Note
from orchestrator.index.catalog.pins import PinnedProject, needs_first
from orchestrator.index.catalog.registry import write_roots
from orchestrator.model.channels import RELEASE
from orchestrator.store.base import Store
from orchestrator.store.probe import require_conditional_writes


def promote_files(
    store: Store, filenames: Collection[str], reason: str, *, dry_run: bool
) -> list[File]:
    """Promote files, and return their entries. One that is promoted keeps its first note."""
    note = Note.made(reason)

    def edit(catalog: Catalog) -> Catalog:
        chosen = [file for file in catalog.files if file.filename in filenames]
        if gone := next((file for file in chosen if not file.live), None):
            raise RefusedError(f"{gone.filename} is yanked or no longer listed")
        return catalog.with_files(file.replace(promoted=file.promoted or note) for file in chosen)

    before = read_sound(store)
    after = {project: edit(catalog) for project, catalog in before.items()}
    files = [f for catalog in after.values() for f in catalog.files if f.filename in filenames]
    if lost := set(filenames) - {file.filename for file in files}:
        raise RefusedError(f"no sound catalog has {min(lost)}; run `nightwheel fsck --repair`")
    for file in files:
        _require_needs(file, after)
    if dry_run:
        return files
    require_conditional_writes(store)
    for project in needs_first(after):
        if any(file.name.project == project for file in files):
            commit(store, project, edit, check_all_pages=True)
    write_roots(store, RELEASE)
    return files


def _require_needs(file: File, catalogs: Mapping[str, Catalog]) -> None:
    there = file.replace(channel=RELEASE)
    for project, version in file.pins.items():
        need = PinnedProject(catalogs.get(project) or Catalog(project=project))
        if need.lacking(there, catalogs[file.name.project].variants):
            raise RefusedError(
                f"{file.filename} pins {project}=={version}, which is not in `release`; "
                "promote the two together"
            )
