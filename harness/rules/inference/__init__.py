"""FORWARD"""

from harness.rules.runs.inference import LEVEL as LEVEL  # FORWARD
from harness.rules.runs.inference import POWER as POWER  # FORWARD
from harness.rules.runs.inference import Mask as Mask  # FORWARD
from harness.rules.runs.inference import Numbers as Numbers  # FORWARD
