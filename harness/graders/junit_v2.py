"""`junit-v2`: as `command-v2`, with the outcomes of the JUnit report that the case names."""

from harness.graders.command_v2 import EachTest

RULE = EachTest
