"""A sandbox that gives each job a lower priority, and a variable that says so.

It confines nothing, which a real one must: `test_sandboxes.py` holds those to that.
"""

from contextlib import nullcontext

from attrs import evolve, frozen

from harness.sandbox.base import Sandbox
from harness.sandbox.process import HostSession


@frozen(kw_only=True)
class Gentle(Sandbox):
    def trials(self, environments):
        return []  # it could not keep a job from the file that preflight plants

    def open(self, around, access, launcher):
        return nullcontext(_Session(self, around, access, launcher))


class _Session(HostSession):
    def spawn(self, job):
        argv = ["/usr/bin/env", "SANDBOX=gentle", "nice", *job.argv]
        return super().spawn(evolve(job, argv=argv))
