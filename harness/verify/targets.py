"""Finding the runs behind the paths on a command line: runs, folders of runs and archives."""

import gzip
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath

from harness.base import ceilings
from harness.base.errors import EvidenceError, InputError
from harness.base.paths import shown
from harness.integrity import layout
from harness.store import ledger

_SIGNS_OF_A_RUN = (layout.LOCK, layout.SEAL, *layout.JOURNALS, "plan.json")
_ARCHIVES = (".tar.gz", ".tgz")


@contextmanager
def runs_in(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """An archive's runs exist only inside this block."""
    with ExitStack() as stack:
        runs: list[Path] = []
        for path in paths:
            if not path.exists():
                raise InputError(f"{shown(path)}: no such run, folder or archive; check the path")
            if path.is_dir():
                runs += _runs_under(path.resolve())
            elif _is_archive(path):
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                _unpack(path, folder)
                runs += _runs_under(folder)
            # `runs/*` brings the ledger and its like along.
            elif path.absolute().parent.name != "runs" and path.suffix != ".jsonl":
                raise InputError(f"{shown(path)}: not a run's folder, nor a .tar.gz export")
        if not runs:
            named = ", ".join(map(shown, paths))
            raise InputError(f"{named}: holds no run; name a run, a folder of runs or an export")
        yield list(dict.fromkeys(runs))


def vanished_runs(paths: Sequence[Path]) -> Iterator[str]:
    """A run that was deleted could be one whose result was unwelcome."""
    for path in paths:
        if (listed := path if path.name == layout.LEDGER else path / layout.LEDGER).is_file():
            gone = (name for name in ledger.started(listed) if not (listed.parent / name).exists())
            yield from (
                f"{shown(listed)} lists the run {name}, whose folder is gone" for name in gone
            )


def _runs_under(folder: Path) -> list[Path]:
    if any((folder / name).exists() for name in _SIGNS_OF_A_RUN):
        return [folder]
    if (folder / "runs").is_dir():
        return _runs_under(folder / "runs")
    return sorted(p for p in folder.iterdir() if p.is_dir() and not p.name.startswith("."))


def _is_archive(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b" or path.name.endswith(_ARCHIVES)


class _Unzipped(gzip.GzipFile):
    """tarfile would read a header of any declared size into memory."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= 2 * ceilings.MB:
            raise tarfile.ReadError("a header is too large")
        return super().read(size)


def _unpack(archive: Path, folder: Path) -> None:
    """Only regular files are written, each newly made, so no entry can lead outside the folder."""
    name, total = shown(archive), 0
    try:
        with _Unzipped(archive) as unzipped, tarfile.open(fileobj=unzipped, mode="r:") as tar:
            for number, member in enumerate(tar, 1):
                total += member.size
                if total > ceilings.ARCHIVE_BYTES or number > ceilings.ARCHIVE_FILES:
                    raise InputError(
                        f"{name}: unpacks to over {ceilings.ARCHIVE_BYTES // ceilings.MB:,} MB or "
                        f"{ceilings.ARCHIVE_FILES:,} files; export fewer runs at a time"
                    )
                path = PurePosixPath(member.name)
                inside = not path.is_absolute() and ".." not in path.parts
                if (
                    not inside
                    or len(path.parts) > ceilings.NESTING
                    or not (member.isreg() or member.isdir())
                ):
                    raise EvidenceError(
                        f"{name}: {member.name!r} is no plain file inside the archive"
                    )
                if source := tar.extractfile(member):
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    with (folder / path).open("xb") as target:
                        shutil.copyfileobj(source, target)
            # gzip checks its sum only at the end, after tar's padding.
            if unzipped.read(ceilings.MB).strip(b"\0") or unzipped.read(1):
                raise tarfile.ReadError("there is data after its last file")
    except (
        tarfile.TarError,
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
        FileExistsError,
        NotADirectoryError,
        ValueError,
    ) as error:
        raise EvidenceError(f"{name}: the archive is damaged ({error})") from error


def is_okf_run(path: Path) -> bool:
    return (path / "plan.json").exists() and not (path / "lock.json").exists()
