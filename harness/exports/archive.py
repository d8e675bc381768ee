"""`export --format archive`: one reproducible file that `verify` reads, and a signers file."""

import gzip
import io
import os
import re
import shlex
import tarfile
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path

from attrs import Factory, evolve, frozen

from harness.analysis.verified import HALTED, VerifiedRun
from harness.base.disk import replacing, write_whole
from harness.base.errors import InputError
from harness.base.words import some
from harness.integrity import layout
from harness.integrity.envelopes import open_envelope
from harness.integrity.keys import Key, sign
from harness.integrity.signers import Signer, Signers
from harness.records.lock import EarlierRun
from harness.records.statements import Withheld, Withholdable
from harness.store import references

# Which of a run's files go into an archive, and which are withheld.


_RECORDS = "records"


@frozen(kw_only=True)
class Part:
    """One kind of a run's files. `names` are those that the plan knows them by."""

    run_id: str
    kind: str
    withheld: bool
    files: int
    bytes: int
    names: tuple[str, ...]


def _of_inputs(run: VerifiedRun) -> list[references.Reference]:
    return [
        *references.of_lock(run.lock, run.run_files.tree_unless_withheld),
        *references.of_project(run.lock, run.folder.project()),
    ]


def contents_of(run: VerifiedRun, withheld: Collection[str]) -> Iterator[Part]:
    """Each file counts once, under the first kind that refers to it."""
    tree = run.run_files.tree_unless_withheld
    kinds: dict[str, str] = {}
    for referred_as, digest in chain(
        _of_inputs(run), *(references.of_row(r, tree) for r in run.rows)
    ):
        kinds.setdefault(digest, referred_as or _RECORDS)
    sizes: dict[tuple[str, bool], list[int]] = {}
    for name in file_names(run):
        digest = name.removeprefix(f"{layout.BLOBS}/")
        kind = _RECORDS if digest == name else kinds.get(digest, "halted")
        size = 0 if digest in run.withheld else run.folder.file(name).stat().st_size
        sizes.setdefault((kind, digest in withheld), []).append(size)
    project = run.folder.project()
    named: dict[tuple[str, bool], list[str]] = {}
    for file in project.files.values() if project else ():
        for inner, entry in file.stored.files.items() if file.stored else ():
            part = kinds[entry.sha256], entry.sha256 in withheld
            named.setdefault(part, []).append(file.path_of(inner))
    for (kind, is_withheld), listed in sorted(sizes.items(), key=lambda part: part[0][::-1]):
        yield Part(
            run_id=run.lock.run_id,
            kind=kind,
            withheld=is_withheld,
            files=len(listed),
            bytes=sum(listed),
            names=tuple(dict.fromkeys(named.get((kind, is_withheld), ()))),
        )


def file_names(run: VerifiedRun) -> list[str]:
    token = [layout.SEAL_TOKEN] if (run.folder.path / layout.SEAL_TOKEN).exists() else []
    return sorted((*run.folder.seal().subjects, layout.SEAL, *token))


def to_withhold(
    run: VerifiedRun, asked: Collection[Withholdable], publish_private: bool
) -> dict[str, Withholdable]:
    chosen = dict(run.withheld)
    private: dict[str, Withholdable] = {}
    of_lock = _of_inputs(run)
    inputs = {digest for kind, digest in of_lock if kind == "corpus"}
    inputs.update(digest for kind, digest in of_lock if kind is None)
    public = set(inputs)
    # A script may also be a file of a room, without which the room's checks would be lost.
    chosen |= {
        digest: kind
        for kind, digest in of_lock
        if kind and kind in asked and (kind != "scripts" or digest not in inputs)
    }
    for row in run.rows:
        for kind, digest in references.of_row(row, run.run_files.tree_unless_withheld):
            if kind and kind in asked and digest not in inputs:
                chosen.setdefault(digest, kind)
            elif row.cause in HALTED:
                private[digest] = "halted"
            elif kind == "transcripts" and run.lock.arms[row.arm].replica:
                private[digest] = "transcripts"
            else:
                public.add(digest)
    if asked:  # what a lost call left is of no known kind, so it may be of the kind asked for
        named = {
            *chosen,
            *private,
            *public,
            *(digest for _, digest in of_lock),
        }
        blobs = (
            digest
            for name, digest in run.folder.seal().subjects.items()
            if name.startswith(layout.BLOBS)
        )
        chosen |= {digest: "halted" for digest in blobs if digest not in named}
    if not publish_private:
        chosen |= {digest: kind for digest, kind in private.items() if digest not in public}
    return dict(sorted(chosen.items()))


# Each starts at a literal, so that a large file is searched quickly.
_PERSONAL = {
    "an e-mail address": re.compile(
        rb"@(?<=\w@)[A-Za-z][\w-]{0,62}(?:\.[\w-]{1,63}){0,5}\.[A-Za-z]{2,}\b"
    ),
    "an account id": re.compile(
        rb"(?:account|organi[sz]ation)[_-]?(?:uuid|id|Uuid|Id)\W{1,8}[\w-]{8,}|org-[A-Za-z0-9]{20,}"
    ),
}


@frozen(kw_only=True)
class Exported:
    """`signers`, `fingerprints` and `command` are for the reviewer of an archive."""

    paths: tuple[Path, ...]
    signers: Path | None = None
    fingerprints: tuple[str, ...] = ()
    command: str | None = None
    withheld: int = 0
    warnings: tuple[str, ...] = ()
    contents: tuple[Part, ...] = ()
    # By run: the earlier ones that its lock names.
    lineage: dict[str, tuple[EarlierRun, ...]] = Factory(dict)


def personal_data(name: str, data: bytes) -> Iterator[str]:
    return (f"{name} holds {what}" for what, pattern in _PERSONAL.items() if pattern.search(data))


def write_archive(
    runs: Sequence[VerifiedRun],
    target: Path,
    signers: Signers,
    key: Callable[[], Key],
    *,
    withhold: Collection[Withholdable],
    publish_private: bool,
    dry_run: bool,
) -> Exported:
    """A dry run reads all that it would write, so that it gives the same warnings."""
    used: dict[Signer, None] = {}
    warnings: list[str] = []
    withheld_files, contents = 0, list[Part]()
    with (
        open(os.devnull, "wb") if dry_run else replacing(target) as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        for run in sorted(runs, key=lambda run: run.lock.run_id):
            folder, withheld = run.folder, to_withhold(run, withhold, publish_private)
            withheld_files += len(withheld)
            contents += contents_of(run, withheld)
            used |= dict.fromkeys(run.signers)
            used |= dict.fromkeys(reviewer for _, reviewer in run.reviews)
            warnings += (
                f"{run.lock.run_id}: call {row.call} was halted, but its row holds its answer"
                for row in run.rows
                if row.cause in HALTED and row.answer
            )
            if (project := run.folder.project()) and project.left_out:
                warnings.append(
                    f"{run.lock.run_id} did not store {some(project.left_out)}; whoever repeats it "
                    "needs that from you"
                )
            extras = {}
            if withheld:
                listed = _signed_list(run, withheld, key(), signers)
                used[open_envelope(Withheld, listed, layout.WITHHELD).signer(signers)] = None
                extras[f"/{layout.WITHHELD}"] = listed
            if run.reviews:
                extras[layout.REVIEWS] = layout.reviews_of(folder.path).read_bytes()
            for name, data in chain(_files(run, withheld), extras.items()):
                member = tarfile.TarInfo(f"runs/{run.lock.run_id}{name}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
                warnings += personal_data(member.name, data)
    seen = Exported(
        paths=(),
        withheld=withheld_files,
        warnings=tuple(warnings),
        contents=tuple(contents),
        lineage={run.lock.run_id: run.lock.lineage for run in runs if run.lock.lineage},
    )
    if dry_run:
        return seen
    trusted = target.with_name(
        re.sub(r"(\.tar\.gz|\.tgz)?$", ".allowed_signers", target.name, count=1)
    )
    write_whole(trusted, "".join(f"{signer.line()}\n" for signer in used).encode())
    allow = ["--allow-withheld"] if withheld_files else []
    allow += ["--roots", "tsa.pem"] if any(run.lock.timestamp for run in runs) else []
    return evolve(
        seen,
        paths=(target,),
        signers=trusted,
        fingerprints=tuple(dict.fromkeys(map(str, used))),
        command=shlex.join(["harness", "verify", target.name, "--signers", trusted.name, *allow]),
    )


def _files(run: VerifiedRun, withheld: Collection[str]) -> Iterator[tuple[str, bytes]]:
    for name in file_names(run):
        if name.removeprefix(f"{layout.BLOBS}/") not in withheld:
            yield f"/{name}", run.folder.file(name).read_bytes()


def _signed_list(
    run: VerifiedRun, blobs: dict[str, Withholdable], key: Key, signers: Signers
) -> bytes:
    if barred := signers.why_not(key.fingerprint, "seal"):
        raise InputError(f"the list of what is withheld needs a key that may seal: {barred}")
    listed = Withheld(version=run.lock.version, run_id=run.lock.run_id, blobs=blobs)
    return sign(key, listed, {layout.SEAL: run.folder.seal().sha256})
