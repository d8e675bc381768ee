"""FORWARD"""

from harness.rules.runs.inference import AnytimeCosts as AnytimeCosts  # FORWARD
from harness.rules.runs.inference import FixedCosts as FixedCosts  # FORWARD
