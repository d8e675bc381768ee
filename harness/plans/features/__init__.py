"""What some kinds of study add to a plan. Checking, pinning and approval ask each one in turn."""

from harness.plans.features.base import Feature
from harness.plans.features.groups import Groups
from harness.plans.features.live import LiveContainers
from harness.plans.features.measured import Measured
from harness.plans.features.race import Race
from harness.plans.features.reuse import Reuse
from harness.plans.features.teams import Teams

FEATURES: tuple[Feature, ...] = (Groups(), Teams(), LiveContainers(), Measured(), Race(), Reuse())
