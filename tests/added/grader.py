"""A grader for `cmp FILE FILE`. It compares the files itself, and launches nothing."""

from attrs import frozen

from harness.grading.base import Grader, GraderResult
from harness.processes.capture import captured
from harness.processes.jobs import ProcessExit
from harness.sandbox.base import Access


@frozen(kw_only=True)
class Comparing(Grader):
    @classmethod
    def takes(cls, task):
        return task.terms.command[0] == "cmp"

    def collect(self, submission):
        room = submission.site.around.room
        with submission.site.open(Access(), self.launcher) as session:
            session.put(self.task.hidden, room, self.chunks)
            left, due = (session.read(f"{room}/{n}", 1000) for n in self.task.terms.command[1:])
        output = captured(f"found {left!r}".encode(), self.workspace.scrubber, 1000)
        return GraderResult(ProcessExit(exit_code=int(left != due), seconds=0), output)
