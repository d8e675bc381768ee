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

    def script_of(instance: dict[str, Any]) -> dict[str, str]:
        for key, values in known.items():
            if instance[key] not in values:
                return {"problem": f"the swebench package has no {key} {instance[key]!r}"}
        return {"script": make_test_spec(instance).eval_script}

    return list(map(script_of, instances))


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


_QUESTIONS: dict[str, Any] = {"scripts": _scripts, "tests": _tests}

if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        answer = _QUESTIONS[sys.argv[1]](*json.load(sys.stdin))
    json.dump(answer, sys.stdout)
