"""`verify`: checking each run behind the paths that a user names."""

from collections.abc import Callable, Sequence
from pathlib import Path

from attrs import frozen

from harness.base.errors import InputError
from harness.base.paths import shown
from harness.integrity.policy import Policy
from harness.integrity.results import Verification
from harness.verify.checklist import verify_run
from harness.verify.targets import is_okf_run, runs_in, vanished_runs


@frozen(kw_only=True)
class Verifications:
    """`warnings` are those that concern no one run."""

    runs: tuple[Verification, ...]
    warnings: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return all(run.ok for run in self.runs)


def verify_one(path: Path, policy: Policy) -> Verification:
    with runs_in([path]) as folders:
        if len(folders) > 1:
            raise InputError(
                f"{shown(path)} holds {len(folders)} runs; verify one at a time",
                code="several-runs",
            )
        return verify_run(folders[0], policy)


def verify_all(
    paths: Sequence[Path],
    policy: Policy,
    corpus: Path | None,
    on_verified: Callable[[Verification, int], None],
    *,
    unsigned: bool,
) -> Verifications:
    """A run of the Go harness has no seal, and holds only with `unsigned` and its `corpus`."""
    if unsigned and corpus is None:
        raise InputError(
            "--unsigned needs --corpus FILE, the corpus that the run used",
            code="unsigned-without-corpus",
        )
    results = []
    with runs_in(paths) as folders:
        if corpus and not all(map(is_okf_run, folders)):
            raise InputError(
                "--corpus is only for a run of the Go harness, since a sealed run holds its own "
                "corpus; to grade one by another corpus, use `harness rescore RUN --corpus FILE`",
                code="corpus-for-a-sealed-run",
            )
        for folder in folders:
            if is_okf_run(folder):
                from harness.verify.older import verify_okf  # only such a run needs that reader

                found = verify_okf(folder, corpus, unsigned=unsigned)
            else:
                found = verify_run(folder, policy)
            on_verified(found, len(folders))
            results.append(found)
    warnings = list(vanished_runs(paths))
    if not (unsigned or policy.signers.members or policy.signers.fingerprints):
        warnings.append(
            "no key is trusted here; name the trusted keys with --signers or --fingerprint"
        )
    return Verifications(runs=tuple(results), warnings=tuple(warnings))
