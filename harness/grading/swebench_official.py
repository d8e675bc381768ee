"""Asks the official `swebench` package. Run as a script, with a request on stdin.

Importing that package takes seconds and loads any `.env` above it, so it gets a process of its own.
"""

import json
import sys
import tempfile
from contextlib import redirect_stdout
from typing import Any


def _scripts(instances: list[dict[str, Any]]) -> list[dict[str, str]]:
    """For each, the script that the official evaluator would run, or why there is none."""
    from swebench.harness.constants import EvalType
    from swebench.harness.log_parsers import PARSER_REGISTRY
    from swebench.harness.utils import make_test_spec

    known = {"log_parser": PARSER_REGISTRY, "eval_type": [kind.value for kind in EvalType]}
    return [
        {"problem": f"the swebench package has no {unknown[0]} {one[unknown[0]]!r}"}
        if (unknown := [key for key, values in known.items() if one[key] not in values])
        else {"script": make_test_spec(one).eval_script}
        for one in instances
    ]


def _tests(instance: dict[str, Any], log: str) -> dict[str, str] | None:
    """Whether each required test counts for the patch. None if the log shows no sound run."""
    from swebench.harness.grading import get_eval_report
    from swebench.harness.utils import make_test_spec

    spec = make_test_spec(instance | {"image": "", "eval_script": ""})
    prediction = {"instance_id": spec.instance_id, "model_patch": ""}
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(log)
        file.flush()
        report = get_eval_report(spec, prediction, file.name, True)[spec.instance_id]
    if "tests_status" not in report:
        return None
    return {
        name: outcome
        for word, outcome in (("success", "passed"), ("failure", "failed"))
        for kind in ("FAIL_TO_PASS", "PASS_TO_PASS")
        for name in report["tests_status"][kind][word]
    }


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        answer = globals()[f"_{sys.argv[1]}"](*json.load(sys.stdin))
    json.dump(answer, sys.stdout)
