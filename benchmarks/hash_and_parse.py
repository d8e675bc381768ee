"""The floor for `verify`: hash and parse each line of a run's journals."""

import hashlib
import json
import sys
from pathlib import Path

for journal in Path(sys.argv[1]).glob("*.jsonl"):
    with journal.open("rb") as lines:
        for line in lines:
            hashlib.sha256(line).hexdigest()
            json.loads(line)
