"""People's signed reviews of rows. They lie beside a run, and change nothing in it."""

from harness.errors import EvidenceError
from harness.records.statements import Review
from harness.store import layout
from harness.store.folder import RunFolder
from harness.trust.envelopes import open_envelope
from harness.trust.signers import Signer, Signers


def read_reviews(
    folder: RunFolder, signers: Signers
) -> tuple[list[tuple[Review, Signer]], tuple[str, ...]]:
    """The reviews that hold, and a warning for each that does not."""
    path = layout.reviews_of(folder.path)
    if not path.is_file():
        return [], ()
    sound, warnings, subjects = [], [], {layout.SEAL: folder.seal().sha256}
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            signed = open_envelope(Review, line, f"{path.name}: line {number}")
            if signed.subjects != subjects:
                raise EvidenceError(f"{signed.name}: reviews another run")
            sound.append((signed.predicate, signed.signer(signers)))
        except EvidenceError as error:
            warnings.append(f"a review is ignored: {error}")
    return sound, tuple(warnings)
