"""What each of the two claims of `verify` loads, and so how much an auditor of it must read."""

import json
import subprocess
import sys
from pathlib import Path

from forgery import lie, setting
from harness.integrity.findings import Finding
from harness.integrity.layout import Layout
from harness.verify.checklist import verify_run
from harness.verify.policy import Trusted
from support import FORMAT_2

# A run with an extension and time tokens, so that every one of the checks has work to do.
DATED = FORMAT_2 / "dated-and-extended"
INTEGRITY = """
import harness.integrity.archives
from harness.integrity.checks import Sealed, Trust, check_integrity
from harness.integrity.signed_folder import SignedFolder
from harness.integrity.signers import Signers

signers = Signers.load(project / "plans/allowed_signers")
trust = Trust(signers=signers, roots=project / "plans/tsa.pem", allow_withheld=True)
folder = SignedFolder(run)
found = check_integrity(Sealed(folder, folder.seal(), trust))
results = {name: finding.result for name, finding in found.items()}
"""
BOTH = """
from harness.integrity.layout import Layout
from harness.verify.checklist import verify_run
from harness.verify.policy import Trusted

results = verify_run(run, Trusted().policy(Layout(project, project), allow_withheld=True)).ok
"""


def in_a_new_process(code, project):
    """The `results` of the code, and the lines of each module of the package that it loaded."""
    (run,) = (seal.parent for seal in project.glob("runs/*/seal.json"))
    script = (
        "import json, sys; from pathlib import Path; project, run = map(Path, sys.argv[1:])\n"
        f"{code}\n"
        "ours = {n: m.__file__ for n, m in sys.modules.items() if n.split('.')[0] == 'harness'}\n"
        "print(json.dumps([results, ours]))"
    )
    said = subprocess.check_output([sys.executable, "-c", script, project, run])
    results, files = json.loads(said)
    return results, {name: Path(file).read_text().count("\n") for name, file in files.items()}


def folders_of(modules):
    return {name.split(".")[1] for name in modules if "." in name}


def test_integrity_is_checked_by_under_2000_lines_with_no_rule_lock_or_row():
    results, lines = in_a_new_process(INTEGRITY, DATED)
    then = json.loads((DATED / "outputs.json").read_bytes())["checks"]
    assert results == {name: then[name] for name in ("seal", "approval", "files", "chain", "time")}
    assert folders_of(lines) == {"base", "records", "integrity"}
    assert not {f"harness.records.{name}" for name in ("lock", "plan", "rows")} & lines.keys()
    assert sum(lines.values()) < 2000


def test_the_replay_needs_the_rules_and_no_agent_sandbox_grader_or_plan_reader():
    ok, lines = in_a_new_process(BOTH, FORMAT_2 / "submissions")
    assert ok
    assert folders_of(lines) == {"base", "records", "integrity", "rules", "store", "verify"}


def test_a_regrade_that_is_handed_in_is_called_only_for_a_run_that_holds(shop):
    shop.run()
    run, called = shop.root / "runs/r1", []

    def verdicts():
        def regrade(folder, policy):
            called.append(folder.path)
            return Finding("fail", "it now fails")

        policy = Trusted().policy(Layout(shop.root, shop.root), allow_withheld=False)
        return verify_run(run, policy, regrade).checks[8].result

    assert (verdicts(), called) == ("fail", [run])
    lie(shop, run, setting("report|spent|calls", 0))
    assert (verdicts(), called) == ("not_checked", [run])
