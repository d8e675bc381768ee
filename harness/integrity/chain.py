"""FORWARD"""

from harness.integrity.signed_folder import raw_lines as raw_lines  # FORWARD
