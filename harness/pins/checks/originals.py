from harness.pins.checks.cases import use_of_the_original as use_of_the_original  # FORWARD
