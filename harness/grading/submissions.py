from harness.grading.base import GraderResult as GraderResult  # FORWARD
