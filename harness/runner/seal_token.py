"""Having a time authority date a run's seal, at once or at any later time."""

from pathlib import Path

from harness.approval.approving import roots_of
from harness.base.disk import draft_in, sync_path, write_whole
from harness.base.errors import BlockedError
from harness.integrity import layout
from harness.integrity.folder import RunFolder
from harness.records.fields import now
from harness.records.plan import Timestamp


def date_seal(folder: RunFolder, authority: Timestamp, plans: Path, roots: Path | None) -> None:
    from harness.integrity.authority import token_for  # most runs have no need of X.509

    seal = folder.seal()
    if now() < seal.predicate.sealed_at:
        raise BlockedError("the seal was made later than this machine's clock says; set the clock")
    token = token_for(seal.raw, authority.url, roots or roots_of(authority, plans))
    # Drafted beside the run, where a crash leaves no file that the seal lacks.
    write_whole(draft := draft_in(folder.path.parent), token)
    draft.replace(folder.path / layout.SEAL_TOKEN)
    sync_path(folder.path)
