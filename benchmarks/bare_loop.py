"""The floor: a fresh folder, one file, `cat`, an exact match and a synced row for each case."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

corpus, rows = map(Path, sys.argv[1:])
with rows.open("w") as journal:
    for case in json.loads(corpus.read_bytes()):
        with tempfile.TemporaryDirectory() as room:
            Path(room, "a.txt").write_text(case["files"][0]["content"])
            answer = subprocess.run(
                ["/bin/cat", "a.txt"], cwd=room, capture_output=True, check=True
            )
        correct = answer.stdout.decode().strip() == case["expected"]["answer"]
        journal.write(json.dumps({"case": case["id"], "correct": correct}) + "\n")
        journal.flush()
        os.fsync(journal.fileno())
