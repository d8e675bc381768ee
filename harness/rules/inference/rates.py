"""FORWARD"""

from harness.rules.runs.inference import AnytimeRates as AnytimeRates  # FORWARD
from harness.rules.runs.inference import FixedRates as FixedRates  # FORWARD
from harness.rules.runs.inference import sign_test as sign_test  # FORWARD
