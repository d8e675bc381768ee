"""FORWARD"""

from harness.verify.policy import Policy as Policy  # FORWARD
from harness.verify.policy import Trusted as Trusted  # FORWARD
