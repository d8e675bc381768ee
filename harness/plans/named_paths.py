from harness.plans.plan_file import Key as Key  # FORWARD
from harness.plans.plan_file import as_option as as_option  # FORWARD
from harness.plans.plan_file import path_values as path_values  # FORWARD
