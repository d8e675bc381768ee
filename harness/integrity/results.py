"""FORWARD"""

from harness.integrity.findings import Finding as Finding  # FORWARD
from harness.verify.checklist import NAMES as NAMES  # FORWARD
from harness.verify.checklist import Verification as Verification  # FORWARD
