"""FORWARD"""

from harness.verify.checklist import verify_okf as verify_okf  # FORWARD
