"""People's signed reviews of rows. They lie beside a run, and change nothing in it."""

from collections.abc import Iterator
from contextlib import suppress

from harness.base.errors import EvidenceError
from harness.integrity import layout
from harness.integrity.envelopes import open_envelope
from harness.integrity.signers import Signer, Signers
from harness.records.statements import Review
from harness.store.folder import RunFolder


def own_reviews(folder: RunFolder) -> Iterator[bytes]:
    """The lines that review this very run, as they are stored."""
    path = layout.reviews_of(folder.path)
    if not path.is_file():
        return
    own_seal = {layout.SEAL: folder.seal().sha256}
    for line in path.read_bytes().splitlines():
        with suppress(EvidenceError):
            if open_envelope(Review, line, path.name).subjects == own_seal:
                yield line


def read_reviews(
    folder: RunFolder, signers: Signers
) -> tuple[list[tuple[Review, Signer]], tuple[str, ...]]:
    """The reviews that hold, and a warning for each that does not."""
    path = layout.reviews_of(folder.path)
    if not path.is_file():
        return [], ()
    sound, warnings = [], []
    # A run that takes its rows from another has the same answers under the same numbers.
    seals = [folder.seal().sha256, *(origin.seal for origin in folder.lock().origins)]
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            signed = open_envelope(Review, line, f"{path.name}: line {number}")
            if signed.subjects not in [{layout.SEAL: seal} for seal in seals]:
                raise signed.error("another-run", "reviews another run")
            sound.append((signed.predicate, signed.signer(signers)))
        except EvidenceError as error:
            warnings.append(f"a review is ignored: {error}")
    return sound, tuple(warnings)
