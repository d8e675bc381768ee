from harness.analysis.results import savings as savings  # FORWARD
