"""FORWARD"""

from harness.store.ledger import receipt_of as receipt_of  # FORWARD
