"""`score-v2`: as `score-v1`, but on a public benchmark the work counts however the agent ended."""

from harness.judge.rules.score_v1 import Score, Scores


class BenchmarkScores(Scores):
    checks_graders = True

    def _at_a_limit(self, graded: Score, role: str | None) -> Score:
        if not (role and graded.verdict and self.rule(role).counts_unfinished_work):
            return super()._at_a_limit(graded, role)
        return graded if graded.passed else graded._replace(verdict="unfinished")


RULE = BenchmarkScores
