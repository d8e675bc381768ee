"""Changing a sealed run as its own operator could."""

import base64
import json

from harness.base.digests import sha256
from harness.integrity.envelopes import pae
from harness.integrity.folder import RunFolder
from support import lines


def failures(shop, name="r1"):
    return {check.name: check.detail for check in shop.check(name).checks if check.result == "fail"}


def sign_again(shop, path, change, key=None):
    envelope = json.loads(path.read_bytes())
    statement = json.loads(base64.b64decode(envelope["payload"]))
    change(statement)
    body = json.dumps(statement).encode()
    envelope["payload"] = base64.b64encode(body).decode()
    envelope["signatures"][0]["sig"] = base64.b64encode(
        (key or shop.key).sign(pae(envelope["payloadType"], body))
    ).decode()
    path.write_text(json.dumps(envelope))


def lie(shop, run, change, *, mend_chain=True, key=None):
    """Change a run as its operator could: with the chain mended and a trusted signature."""
    parts = {name: lines(run / f"{name}.jsonl") for name in ("calls", "requests", "rows")}
    parts["report"] = json.loads((run / "report.json").read_bytes())
    change(parts)
    (run / "report.json").write_text(json.dumps(parts.pop("report")))
    for name, records in parts.items():
        prev, written = RunFolder(run).anchor(), b""
        for record in records:
            line = json.dumps(
                record | ({"prev": prev} if mend_chain else {}), separators=(",", ":")
            ).encode()
            prev, written = sha256(line), written + line + b"\n"
        (run / f"{name}.jsonl").write_bytes(written)

    def list_files(statement):
        for subject in statement["subject"]:
            subject["digest"]["sha256"] = sha256((run / subject["name"]).read_bytes())

    sign_again(shop, run / "seal.json", list_files, key)


def setting(path, value):
    def change(parts):
        *steps, last = (int(step) if step.isdigit() else step for step in path.split("|"))
        for step in steps:
            parts = parts[step]
        parts[last] = value

    return change
