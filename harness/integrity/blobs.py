"""FORWARD"""

from harness.store.blobs import Input as Input  # FORWARD
