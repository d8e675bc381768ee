from harness.sandbox.live.inside import MOST_LEFT_OUT as MOST_LEFT_OUT  # FORWARD
