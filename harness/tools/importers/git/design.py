"""The arms and the race of an imported plan, with a margin that its corpus can support."""

from typing import NamedTuple

from harness.approval import races
from harness.records.plan import Selection
from harness.rules.runs.inference import POWER

_MARGINS = (0.05, 0.075, 0.1, 0.125, 0.15, 0.2)
# The user will most likely add agents to the two arms that are written.
_ARMS = 4
_REPEATS_OF_A_SUITE = 3
_TEXT = """\
# Say here how the arms differ. These are examples:
#   files = {{ "AGENTS.md" = "../guides/short.md" }}
#   mcp.notes = {{ command = ["../bin/notes-server"] }}
#   instructions = "Run the tests before you finish."
[matrix.variant.control]

[matrix.variant.treatment]

# Another factor makes an arm of each combination. To compare agents, add a level for each:
#   [matrix.agent.NAME]
#   runtime = {{ adapter = "...", model = "..." }}
#   provider = {{ url = "...", key_env = "..." }}

# The run ends once one arm is shown to be this near the best. `harness power` forecasts it.
[selection]
{selection}

# To measure the treatment's effect instead, put this in the place of [selection]:
#   [[comparison]]
#   factor = "variant"
#   control = "control"
#   treatment = "treatment"
#   require = "better"
"""
_OF_A_SUITE = """\
margin = 0.05
scope = "suite"  # the cases are too few to show anything about other cases"""


class Design(NamedTuple):
    repeats: int
    text: str


def design_for(cases: int) -> Design:
    """The tightest margin at which a race of close arms decides four times in five."""
    draw, studies = races.assumed(_ARMS, 1), races.studies_for(_ARMS, cases)
    for margin in _MARGINS:
        found = races.simulate(Selection(margin=margin), draw, _ARMS, cases, studies)
        if found.decided.mean() >= POWER:
            return Design(1, _TEXT.format(selection=f"margin = {margin}"))
    return Design(_REPEATS_OF_A_SUITE, _TEXT.format(selection=_OF_A_SUITE))
