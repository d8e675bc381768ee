"""FORWARD"""

from harness.rules.rescoring.parent import ParentRun as ParentRun  # FORWARD
from harness.rules.rescoring.parent import VerdictChange as VerdictChange  # FORWARD
from harness.rules.rescoring.parent import can_be_graded as can_be_graded  # FORWARD
from harness.rules.rescoring.parent import verdict_changes as verdict_changes  # FORWARD
