from harness.plans.checks import refuse_malformed as refuse_malformed  # FORWARD
