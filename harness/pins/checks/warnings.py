from harness.pins.checks import plan_warnings as plan_warnings  # FORWARD
