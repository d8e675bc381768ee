"""People's signed reviews of rows. They lie beside a run, and change nothing in it."""

from collections.abc import Iterator
from contextlib import suppress

from harness.base.errors import EvidenceError
from harness.integrity import layout
from harness.integrity.envelopes import open_envelope
from harness.integrity.folder import RunFolder
from harness.integrity.signers import Signer, Signers
from harness.records.statements import Review


def own_reviews(folder: RunFolder) -> Iterator[bytes]:
    """The lines that review this very run, as they are stored."""
    path = layout.reviews_of(folder.path)
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(EvidenceError):
            if open_envelope(Review, line, path.name).subjects == {
                layout.SEAL: folder.seal().sha256
            }:
                yield line


def read_reviews(
    folder: RunFolder, signers: Signers
) -> tuple[list[tuple[Review, Signer]], tuple[str, ...]]:
    """The reviews that hold, and a warning for each that does not."""
    path = layout.reviews_of(folder.path)
    if not path.is_file():
        return [], ()
    sound, warnings, parent = [], [], folder.lock().parent
    # A rescored run has its parent's answers, under the same numbers.
    seals = (folder.seal().sha256, *([parent.seal] if parent else ()))
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            signed = open_envelope(Review, line, f"{path.name}: line {number}")
            if signed.subjects not in [{layout.SEAL: seal} for seal in seals]:
                raise EvidenceError(f"{signed.name}: reviews another run")
            sound.append((signed.predicate, signed.signer(signers)))
        except EvidenceError as error:
            warnings.append(f"a review is ignored: {error}")
    return sound, tuple(warnings)
