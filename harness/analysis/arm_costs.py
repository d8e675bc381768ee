from harness.analysis.arms import total as total  # FORWARD
