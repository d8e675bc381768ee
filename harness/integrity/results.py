"""FORWARD"""

from harness.integrity.findings import Finding as Finding  # FORWARD
from harness.verify.results import NAMES as NAMES  # FORWARD
from harness.verify.results import Verification as Verification  # FORWARD
