from harness.approval.approving import ApprovedPlan as ApprovedPlan  # FORWARD
from harness.approval.approving import refuse_unless_operator as refuse_unless_operator  # FORWARD
