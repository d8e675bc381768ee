"""What every sandbox must do. Each test runs on each of them, through the real programs."""

import os
import socket
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from harness.base.digests import sha256
from harness.processes.jobs import Job
from harness.processes.programs import PYTHON, SYSTEM_PATH
from harness.records.lock import Entry, Environment, Tree
from harness.records.plan import Conditions, Live
from harness.rooms.environments import Surroundings
from harness.rooms.making import Recipe
from harness.rooms.workspace import Workspace
from harness.sandbox.base import Access
from harness.sandbox.kinds import SANDBOXES, find_sandbox, starting_problems
from images import import_image, podman
from support import program

FILES = {sha256(text): text for text in (b"supplied\n", b"later\n")}
SUPPLIED, LATER = (Entry(sha256=digest, bytes=len(text)) for digest, text in FILES.items())


def chunks(digest):
    return [FILES[digest]]


@pytest.fixture(scope="module", params=[*SANDBOXES, "live"])
def kind(request):
    """A sandbox, and the environment to open it in."""
    with ExitStack() as stack:
        isolation, image, live = request.param, None, None
        if isolation == "live":
            isolation, live = "container", Live()
        if isolation == "container":
            image = f"localhost/harness-test-{os.urandom(4).hex()}"
            stack.callback(podman, "rmi", "--force", import_image(image, os.urandom(4)))
        if isolation == "bubblewrap":
            program("bwrap")
        sandbox = find_sandbox(Conditions(adapter="command", isolation=isolation, image=image))
        assert list(sandbox.problems()) == []
        yield sandbox, Environment(name="e", live=live, workdir="/work" if live else None)


@contextmanager
def opened(kind, readable=()):
    sandbox, terms = kind
    with closing(Workspace()) as workspace, workspace.launcher() as launcher:
        site = sandbox.site(Surroundings.of(workspace.scratch, terms), {})
        recipe = Recipe(start=Tree(files={"a.txt": SUPPLIED}))
        room = workspace.rooms.make(recipe, site.around, chunks)
        os.mkdir(home := f"{workspace.scratch}/home")
        with site.open(Access(readable=readable, writable=[home]), launcher) as session:
            session.furnish(room)
            yield session


def job(*argv, seconds=60, **more):
    return Job(argv=argv, env={"PATH": SYSTEM_PATH, "WORD": "given"}, seconds=seconds, **more)


def shell(script, **more):
    return job("/bin/sh", "-c", script, **more)


def outcome(session, one):
    out, err = bytearray(), bytearray()
    ended = session.run(one, out.extend, err.extend)
    return ended, out.decode(), err.decode()


def test_it_starts(kind):
    sandbox, terms = kind
    assert list(starting_problems([sandbox], [terms])) == []


def test_a_job_works_in_the_room_and_its_work_comes_back(kind):
    script = 'pwd; cat a.txt d/b.txt; echo "$WORD" >&2; echo 0123456789 > made; exit 3'
    with opened(kind) as session:
        room = session.around.room
        session.put(Tree(files={"d/b.txt": LATER}), room, chunks)
        ended, out, err = outcome(session, shell(script))
        assert (ended.exit_code, ended.failure) == (3, None)
        assert (out, err) == (f"{room}\nsupplied\nlater\n", "given\n")
        assert session.read(f"{room}/made", 4) == "789\n"
        assert session.read(f"{room}/absent", 4) is None
        assert session.bring_back().left_out == ()
        assert Path(session.around.room_here, "made").read_text() == "0123456789\n"


def test_stdin_stays_writable_and_takes_more_than_a_pipe_holds(kind):
    script = 'read first; echo "got $first"; read second; echo "got $second"; grep -c x'
    said = bytearray()
    with opened(kind) as session, session.spawn(shell(script, stdin=b"one\n")) as process:

        def answer(chunk):
            said.extend(chunk)
            if said == b"got one\n":
                process.stdin.write(b"two\n" + b"x\n" * 200_000)
                process.stdin.close()

        ended = process.wait(answer, said.extend)
    assert (ended.exit_code, said) == (0, b"got one\ngot two\n200000\n")


def test_a_program_that_is_missing_never_started(kind):
    with opened(kind) as session:
        assert outcome(session, job("/no/such/program"))[0].failure


def test_a_job_is_ended_at_its_time_or_when_its_block_is_left(kind):
    with opened(kind) as session:
        assert outcome(session, shell("sleep 300", seconds=0.3, grace=0.0))[0].timed_out
        with pytest.raises(KeyError), session.spawn(shell("sleep 300", grace=0.0)):
            raise KeyError
        assert outcome(session, shell("echo again"))[1] == "again\n"


def test_an_isolated_job_reaches_only_what_it_is_shown(kind, tmp_path):
    for name in ("shown", "hidden"):
        (tmp_path / name).write_text(name)
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"""if True:
            import os, socket
            print(os.path.exists("{tmp_path}/shown"), os.path.exists("{tmp_path}/hidden"))
            print(socket.socket().connect_ex(("127.0.0.1", {server.getsockname()[1]})) == 0)
        """
        with opened(kind, [f"{tmp_path}/shown"]) as session:
            _, out, err = outcome(session, job(str(PYTHON), "-I", "-S", "-c", code))
    reached = not kind[0].is_isolated
    assert out.split() == ["True", str(reached), str(reached)], err
