from harness.sandbox.live.patches import apply_command as apply_command  # FORWARD
