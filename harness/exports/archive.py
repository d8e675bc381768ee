"""`export --format archive`: one reproducible file that `verify` reads, and a signers file."""

import gzip
import io
import os
import re
import shlex
import tarfile
from collections.abc import Collection, Iterator
from functools import cache
from itertools import chain

from attrs import evolve

from harness.analysis.verified import HALTED, VerifiedRun
from harness.base.disk import replacing, write_whole
from harness.base.errors import InputError
from harness.base.words import some
from harness.exports import environments
from harness.exports.request import RECORDS, Exported, Part, Request, personal_data
from harness.integrity import layout
from harness.integrity.envelopes import open_envelope
from harness.integrity.keys import Key, sign
from harness.integrity.signers import Signer, Signers
from harness.records.statements import Withheld, Withholdable
from harness.store import references


def write(request: Request) -> Exported:
    """A dry run reads all that it would write, so that it gives the same warnings."""
    runs, key = request.runs, cache(request.key)
    signers: list[Signer] = []
    warnings: list[str] = []
    contents: list[Part] = []
    withheld_files = 0
    with (
        open(os.devnull, "wb") if request.dry_run else replacing(request.target) as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        for run in sorted(runs, key=lambda run: run.lock.run_id):
            withheld = _to_withhold(run, request.withhold, request.publish_private)
            withheld_files += len(withheld)
            contents += _contents(run, withheld)
            warnings += _warnings(run)
            signers += [*run.signers, *(reviewer for _, reviewer in run.reviews)]
            # A name here is appended to the run's folder: reviews lie beside it, not in it.
            added = {}
            if withheld:
                listed = _signed_list(run, withheld, key(), request.signers)
                envelope = open_envelope(Withheld, listed, layout.WITHHELD)
                signers.append(envelope.signer(request.signers))
                added[f"/{layout.WITHHELD}"] = listed
            if run.reviews:
                added[layout.REVIEWS] = layout.reviews_of(run.folder.path).read_bytes()
            for name, data in chain(_files(run, withheld), added.items()):
                member = tarfile.TarInfo(f"runs/{run.lock.run_id}{name}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
                warnings += personal_data(member.name, data)
        if request.with_environments:
            contents += environments.add_to(tar, request)
    exported = Exported(
        paths=(),
        withheld=withheld_files,
        warnings=tuple(warnings),
        contents=tuple(contents),
        lineage={run.lock.run_id: run.lock.lineage for run in runs if run.lock.lineage},
    )
    if request.dry_run:
        return exported
    return _for_the_reviewer(request, exported, list(dict.fromkeys(signers)))


def _for_the_reviewer(request: Request, exported: Exported, signers: list[Signer]) -> Exported:
    """Write the signers file beside the archive, and add the command that verifies with it."""
    archive = request.target
    stem = re.sub(r"(\.tar\.gz|\.tgz)$", "", archive.name)
    trusted = archive.with_name(f"{stem}.allowed_signers")
    write_whole(trusted, "".join(f"{signer.line()}\n" for signer in signers).encode())
    command = ["harness", "verify", archive.name, "--signers", trusted.name]
    if exported.withheld:
        command.append("--allow-withheld")
    if any(run.lock.timestamp for run in request.runs):
        command += ["--roots", "tsa.pem"]
    return evolve(
        exported,
        paths=(archive,),
        signers=trusted,
        fingerprints=tuple(dict.fromkeys(map(str, signers))),
        command=shlex.join(command),
    )


def _warnings(run: VerifiedRun) -> Iterator[str]:
    run_id, project = run.lock.run_id, run.folder.project()
    for row in run.rows:
        if row.cause in HALTED and row.answer:
            yield f"{run_id}: call {row.call} was halted, but its row holds its answer"
    if project and project.left_out:
        left_out = some(project.left_out)
        yield f"{run_id} did not store {left_out}; whoever repeats it needs that from you"


def _file_names(run: VerifiedRun) -> list[str]:
    names = [*run.folder.seal().subjects, layout.SEAL]
    if (run.folder.path / layout.SEAL_TOKEN).exists():
        names.append(layout.SEAL_TOKEN)
    return sorted(names)


def _files(run: VerifiedRun, withheld: Collection[str]) -> Iterator[tuple[str, bytes]]:
    for name in _file_names(run):
        if name.removeprefix(f"{layout.BLOBS}/") not in withheld:
            yield f"/{name}", run.folder.file(name).read_bytes()


def _of_inputs(run: VerifiedRun) -> list[references.Reference]:
    return [
        *references.of_lock(run.lock, run.run_files.tree_unless_withheld),
        *references.of_project(run.lock, run.folder.project()),
    ]


def _to_withhold(
    run: VerifiedRun, asked: Collection[Withholdable], publish_private: bool
) -> dict[str, Withholdable]:
    """The blobs to leave out, by digest: those asked for, and those that are only private."""
    chosen = dict(run.withheld)
    private: dict[str, Withholdable] = {}
    of_lock = _of_inputs(run)
    inputs = {digest for kind, digest in of_lock if kind in ("corpus", None)}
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
        named = {*chosen, *private, *public, *(digest for _, digest in of_lock)}
        for name, digest in run.folder.seal().subjects.items():
            if name.startswith(layout.BLOBS) and digest not in named:
                chosen[digest] = "halted"
    if not publish_private:
        chosen |= {digest: kind for digest, kind in private.items() if digest not in public}
    return dict(sorted(chosen.items()))


def _signed_list(
    run: VerifiedRun, blobs: dict[str, Withholdable], key: Key, signers: Signers
) -> bytes:
    if barred := signers.why_not(key.fingerprint, "seal"):
        raise InputError(
            f"the list of what is withheld needs a key that may seal: {barred}",
            code="key-may-not-seal",
        )
    listed = Withheld(version=run.lock.version, run_id=run.lock.run_id, blobs=blobs)
    return sign(key, listed, {layout.SEAL: run.folder.seal().sha256})


def _contents(run: VerifiedRun, withheld: Collection[str]) -> Iterator[Part]:
    """Each file counts once, under the first kind that refers to it."""
    of_rows = (references.of_row(row, run.run_files.tree_unless_withheld) for row in run.rows)
    kinds: dict[str, str] = {}
    for referred_as, digest in chain(_of_inputs(run), *of_rows):
        kinds.setdefault(digest, referred_as or RECORDS)
    # Both are by whether the files are withheld, and by their kind.
    sizes: dict[tuple[bool, str], list[int]] = {}
    names: dict[tuple[bool, str], list[str]] = {}
    for name in _file_names(run):
        digest = name.removeprefix(f"{layout.BLOBS}/")
        kind = RECORDS if digest == name else kinds.get(digest, "halted")
        size = 0 if digest in run.withheld else run.folder.file(name).stat().st_size
        sizes.setdefault((digest in withheld, kind), []).append(size)
    for path, digest in _project_files(run):
        names.setdefault((digest in withheld, kinds[digest]), []).append(path)
    for (is_withheld, kind), listed in sorted(sizes.items()):
        yield Part(
            run_id=run.lock.run_id,
            kind=kind,
            withheld=is_withheld,
            files=len(listed),
            bytes=sum(listed),
            names=tuple(dict.fromkeys(names.get((is_withheld, kind), ()))),
        )


def _project_files(run: VerifiedRun) -> Iterator[tuple[str, str]]:
    """The path and the digest of each file that the run stored of its project."""
    project = run.folder.project()
    if project is None:
        return
    for file in project.files.values():
        if file.stored:
            for inner, entry in file.stored.files.items():
                yield file.path_of(inner), entry.sha256
