"""FORWARD"""

from harness.store.folder import RunFolder as RunFolder  # FORWARD
