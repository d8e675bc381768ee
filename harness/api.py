"""The Python API: the same steps as the command line, on one project."""

import os
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path

from harness.analysis.verified import one_run
from harness.approval import approving, locking, preflight
from harness.approval.approving import Approved
from harness.approval.locking import BuildResult, Frozen
from harness.approval.preflight import Preflight
from harness.base import ceilings
from harness.base.errors import InputError
from harness.exports.checkout import Checkout, checkout
from harness.integrity.keys import Key, key_path, usual_key_path
from harness.integrity.layout import Layout
from harness.integrity.policy import Trusted
from harness.integrity.results import Verification
from harness.pins.environments import Builder
from harness.runner import session
from harness.runner.session import RunResult
from harness.tools import status, templates
from harness.tools.importers import git, harbor, swebench
from harness.tools.importers.benchmarks import network_for
from harness.tools.importers.new_study import Imported, NewStudy
from harness.tools.power.forecast import Power
from harness.tools.replicate import replicating
from harness.tools.replicate.replicating import Replicated
from harness.tools.rescore import rescoring
from harness.tools.rescore.rescoring import Rescored
from harness.tools.status import RunStatus, Status
from harness.verify.checklist import verify_run
from harness.verify.targets import runs_in
from harness.views.calls import ShownCall, shown_call

__all__ = [
    "Approved",
    "BuildResult",
    "Checkout",
    "Frozen",
    "Imported",
    "Power",
    "Preflight",
    "Project",
    "Replicated",
    "Rescored",
    "RunResult",
    "RunStatus",
    "ShownCall",
    "Status",
    "Verification",
]

_LIFETIME = timedelta(days=ceilings.APPROVAL_DAYS)

StrPath = str | os.PathLike[str]


def _refuse_set_up(screen: Sequence[tuple[str, str]]) -> None:
    shown = "\n".join(f"{label}: {text}" for label, text in screen)
    raise InputError(f"the plan has a set-up that was not agreed to; call `build` first\n\n{shown}")


class Project:
    """A folder with `corpus/`, `plans/` and `runs/`. Relative paths are taken from it.

    `key` defaults to `$HARNESS_KEY`, and then to the key in the user's configuration folder.
    """

    def __init__(self, root: StrPath = ".", *, key: StrPath | None = None) -> None:
        self._root = Path(root).resolve()
        self._layout = Layout(self._root, self._root)
        # Verifying needs no key, so a user who has no place for one is told only when it matters.
        self._key_path = usual_key_path() if key is None else Path(key).absolute()

    def init(self, *, template: str | None = None) -> None:
        """Make the folders, an example and a signing key where missing, and trust that key."""
        templates.initialise(self._layout, key_path(self._key_path), template)

    def key(self) -> str:
        """The user's line for `allowed_signers`."""
        return self._key().signer_line()

    def import_git(
        self,
        repository: StrPath,
        *,
        name: str,
        test: str,
        fixes: Sequence[str] = (),
        last: int | None = None,
        setup: str | None = None,
        inputs: Sequence[str] = (),
        junit: str | None = None,
        without: Sequence[str] = (),
        seconds: float = 600,
        agent: str | None = None,
    ) -> Imported:
        """Turn a repository's fixes into cases. It runs `setup` and `test`, and calls no model."""
        request = git.Request(
            repository=Path(os.path.abspath(self._root / repository)),
            fixes=fixes,
            last=last,
            test=test,
            setup=[setup] if setup else [],
            inputs=inputs,
            junit=junit,
            without=without,
            seconds=seconds,
        )
        return git.import_git(self._new_study(name, agent), request, lambda _: None)

    def import_harbor(
        self, *folders: StrPath, name: str, network: Sequence[str] = (), agent: str | None = None
    ) -> Imported:
        """Turn Harbor tasks into cases. `network` may hold "agent" and "grader"."""
        paths = [self._root / folder for folder in folders]
        return harbor.import_harbor(self._new_study(name, agent), paths, network_for(network))

    def import_swebench(
        self,
        file: StrPath,
        *,
        name: str,
        fields: StrPath | None = None,
        network: Sequence[str] = (),
        agent: str | None = None,
    ) -> Imported:
        """Turn SWE-bench instances into cases. `fields` has what older rows lack."""
        study, path = self._new_study(name, agent), self._root / file
        return swebench.import_swebench(study, path, self._within(fields), network_for(network))

    def build(self, plan: StrPath) -> BuildResult:
        """Run the plan's set-up where it is needed. Calling this is the consent."""
        return locking.build(self._layout, self._root / plan, Builder(agree=lambda _: None))

    def power(
        self,
        plan: StrPath,
        *,
        effects: Sequence[float] = (),
        rate: float | None = None,
        earlier: StrPath | None = None,
        signers: StrPath | None = None,
    ) -> Power:
        """Simulate the plan's comparisons. An `earlier` run can give the rates and costs."""
        from harness.tools.power.forecast import power  # SciPy is slow to import

        policy = partial(self._trusted(signers).policy, self._layout, allow_withheld=False)
        path, run = self._root / plan, self._within(earlier)
        return power(self._layout, path, policy, effects=effects, rate=rate, earlier=run)

    def freeze(self, plan: StrPath, *, next_id: bool = False, run_id: str | None = None) -> Frozen:
        """Write the plan's lock. With `next_id`, a used run id gives way to the next free one.

        `run_id` takes the place of the plan's, and leaves its file as it is.
        """
        builder = Builder(agree=_refuse_set_up)
        return locking.freeze(
            self._layout, self._root / plan, next_id=next_id, run_id=run_id, builder=builder
        )

    def approve(self, plan: StrPath, *, expires: timedelta = _LIFETIME) -> Approved:
        """Sign the lock for one run. It asks nothing: calling this is the consent."""
        path = self._root / plan
        proposal = approving.propose(self._layout, path)
        return approving.grant(self._layout, path, proposal, self._key(), expires)

    def extend(
        self,
        plan: StrPath,
        *,
        expires: timedelta = _LIFETIME,
        calls: int | None = None,
        seconds: float | None = None,
        tokens: int | None = None,
        usd: float | None = None,
        run_id: str | None = None,
    ) -> Approved:
        """Renew the approval of the plan's open run. Each limit given is its new total."""
        path = self._root / plan
        raised = {"calls": calls, "seconds": seconds, "tokens": tokens, "usd": usd}
        proposal = approving.propose_extension(self._layout, path, raised, run_id)
        return approving.grant(self._layout, path, proposal, self._key(), expires)

    def preflight(self, plan: StrPath) -> Preflight:
        """Rehash everything against the lock, and look for a usable approval. It is free."""
        return preflight.preview(self._layout, self._root / plan, self._key())

    def run(
        self,
        plan: StrPath,
        *,
        resume: bool = False,
        cluster: str | None = None,
        run_id: str | None = None,
    ) -> RunResult:
        """Run and seal. A partial run is a result; `BlockedError` means that nothing ran."""
        options = session.Options(cluster=cluster)
        return session.run_plan(
            self._layout, self._root / plan, self._key(), options, resume=resume, run_id=run_id
        )

    def seal(self, run: StrPath, *, roots: StrPath | None = None) -> RunResult:
        """Close an open run as it stands, or get the timestamp that a sealed one still lacks."""
        return session.seal_run(self._layout, self._root / run, self._key(), self._within(roots))

    def rescore(
        self,
        run: StrPath,
        *,
        corpus: StrPath | None = None,
        plan: StrPath | None = None,
        run_id: str | None = None,
        signers: StrPath | None = None,
    ) -> Rescored:
        """Grade a sealed run again, as a new run. Graders run the agent's code, unasked."""
        return rescoring.rescore(
            self._layout,
            self._root / run,
            self._key(),
            session.Options(),
            trusted=self._trusted(signers),
            corpus=self._within(corpus),
            plan=self._within(plan),
            run_id=run_id,
            agree=lambda _: None,
        )

    def verify(
        self,
        run: StrPath,
        *,
        signers: StrPath | None = None,
        fingerprints: Sequence[str] = (),
        roots: StrPath | None = None,
        allow_withheld: bool = False,
        regrade: bool = False,
    ) -> Verification:
        """Check one run's folder or archive. A run that fails is a result, so look at `ok`."""
        policy = self._trusted(signers, fingerprints, roots).policy(
            self._layout, allow_withheld=allow_withheld, regrade=regrade
        )
        with runs_in([self._root / run]) as folders:
            if len(folders) > 1:
                raise InputError(f"{run} holds {len(folders)} runs; verify one at a time")
            return verify_run(folders[0], policy)

    def replicate(
        self,
        run: StrPath,
        into: StrPath,
        *,
        run_id: str | None = None,
        signers: StrPath | None = None,
        fingerprints: Sequence[str] = (),
        roots: StrPath | None = None,
        allow_withheld: bool = False,
    ) -> Replicated:
        """Make a new project that repeats a run or an archive. It runs nothing."""
        trusted = self._trusted(signers, fingerprints, roots)
        policy = trusted.policy(self._layout, allow_withheld=allow_withheld)
        key = key_path(self._key_path)
        return replicating.replicate(self._root / run, policy, self._root / into, key, run_id)

    def status(self) -> Status:
        """Where each plan and run stands. It disturbs no open run, and verifies nothing."""
        return status.project_status(self._layout)

    def run_status(self, run: StrPath) -> RunStatus:
        """The progress and spend of one run, open or sealed."""
        return status.run_status(self._layout, self._root / run)

    def show(
        self,
        run: StrPath,
        call: int,
        *,
        signers: StrPath | None = None,
        allow_withheld: bool = False,
    ) -> ShownCall:
        """One call, with its steps and its patch. A sealed run is verified first."""
        policy = self._trusted(signers).policy(self._layout, allow_withheld=allow_withheld)
        with one_run(self._root / run, policy) as stored:
            return shown_call(stored, stored.row(call))

    def checkout(
        self,
        run: StrPath,
        call: int,
        folder: StrPath,
        *,
        tests: bool = False,
        signers: StrPath | None = None,
        allow_withheld: bool = False,
    ) -> Checkout:
        """Restore a call's room in a new folder. With `tests`, the grader's files are added."""
        policy = self._trusted(signers).policy(self._layout, allow_withheld=allow_withheld)
        with one_run(self._root / run, policy) as stored:
            target, cache = self._root / folder, self._layout.environments
            return checkout(stored, stored.row(call), target, cache, with_tests=tests)

    def _new_study(self, name: str, agent: str | None) -> NewStudy:
        return NewStudy(self._layout, key_path(self._key_path), name, agent)

    def _key(self) -> Key:
        return Key.load(key_path(self._key_path))

    def _trusted(
        self,
        signers: StrPath | None,
        fingerprints: Sequence[str] = (),
        roots: StrPath | None = None,
    ) -> Trusted:
        named = (fingerprints,) if isinstance(fingerprints, str) else tuple(fingerprints)
        return Trusted(signers=self._within(signers), fingerprints=named, roots=self._within(roots))

    def _within(self, path: StrPath | None) -> Path | None:
        return None if path is None else self._root / path
