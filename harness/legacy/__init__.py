"""The readers of format 1 and of the Go `okf` harness.

They are frozen. Each keeps its own copy of every record, rule and sentence that it needs, so that
no change elsewhere can alter what it accepts. Change one only to correct a wrong result.
"""
