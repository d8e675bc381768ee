"""Signing the list of the files that a copy of a run may lack."""

from collections.abc import Mapping

from harness.integrity import layout
from harness.integrity.keys import Key, sign
from harness.records.statements import Withheld, Withholdable
from harness.store.folder import RunFolder


def list_of_withheld(folder: RunFolder, files: Mapping[str, Withholdable], key: Key) -> bytes:
    """`files` has the kind of each, by its digest."""
    seal = folder.seal()
    version, run_id = seal.predicate.version, seal.predicate.run_id
    # The frozen reader of format 1 knows no such kind as a secret.
    kinds: dict[str, Withholdable] = {
        digest: "halted" if kind == "secret" and version == 1 else kind
        for digest, kind in sorted(files.items())
    }
    listed = Withheld(version=version, run_id=run_id, blobs=kinds)
    return sign(key, listed, {layout.SEAL: seal.sha256})
