"""`rehearse`: the real pinned runtime against a scripted model, and a free check of the cases."""

from pathlib import Path

from harness.agents import adapter_named
from harness.approval.locking import pin_valid_plan
from harness.approval.preflight import broken_sandboxes
from harness.base.errors import BlockedError
from harness.integrity.layout import Layout
from harness.pins.checks.warnings import plan_warnings
from harness.pins.environments import Builder
from harness.plans.plan_file import load_plan
from harness.records.lock import Lock
from harness.tools.rehearse.cases import checked_cases, unpassable
from harness.tools.rehearse.miniature import Rehearsal
from harness.tools.rehearse.project_tests import project_test_findings
from harness.tools.rehearse.requirements import requirement_findings


def rehearse(layout: Layout, plan: Path, builder: Builder) -> Rehearsal:
    pinned_plan, progress = pin_valid_plan(layout, load_plan(plan), builder), builder.progress
    if broken := list(broken_sandboxes(pinned_plan.lock, pinned_plan.runtimes)):
        raise BlockedError("\n".join(broken))
    checked, warnings = checked_cases(layout, pinned_plan, progress), plan_warnings(pinned_plan)
    findings = [finding for case in checked for finding in case.findings]
    if (obstacle := _obstacle(pinned_plan.lock)) is None:
        findings += requirement_findings(layout, pinned_plan, progress)
        findings += project_test_findings(layout, pinned_plan, checked, progress)
    elif findings:
        warnings += (f"only the cases were checked: {obstacle}",)
    else:
        raise pinned_plan.file.error("runtime", f"cannot rehearse: {obstacle}")
    findings += unpassable(pinned_plan.lock, checked)
    if pinned_plan.lock.judge:
        warnings += ("the judge was not asked, since that is paid for",)
    return Rehearsal(findings=tuple(findings), warnings=warnings)


def _obstacle(lock: Lock) -> str | None:
    for arm in lock.arms.values():
        adapter = adapter_named(arm.runtime.adapter)
        if arm.runtime.room == "in-place":
            return "an in-place call would change the project"
        if not (adapter.executable or adapter.agent or arm.provider):
            return (
                f"with no [provider], {arm.runtime.adapter} cannot be pointed at the scripted model"
            )
    return None
