"""A `harness` for a shell to find on its PATH, which has each of its commands forked."""

import marshal
import socketserver
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import forked

PROGRAM = """\
#!{python} -IS
import marshal, os, socket, sys
stdin = os.ttyname(0) if os.isatty(0) else os.devnull
with socket.socket(socket.AF_UNIX) as relay:
    relay.connect({address!r})
    relay.sendall(marshal.dumps((sys.argv[1:], os.getcwd(), dict(os.environ), stdin)))
    code, out, err = marshal.load(relay.makefile("rb"))
sys.stdout.write(out)
sys.stderr.write(err)
sys.exit(code)
"""


@contextmanager
def folder_with_harness(constants):
    """A command runs outside any namespace that the shell is in, and is given no piped input."""

    class Relay(socketserver.StreamRequestHandler):
        def handle(self):
            arguments, cwd, env, stdin = marshal.load(self.rfile)
            done = forked.run(arguments, cwd, env, constants, 400, stdin)
            self.wfile.write(marshal.dumps((done.returncode, done.stdout, done.stderr)))

    with tempfile.TemporaryDirectory() as folder:
        address, program = f"{folder}/socket", Path(folder, "harness")
        program.write_text(PROGRAM.format(python=sys.executable, address=address))
        program.chmod(0o755)
        with socketserver.UnixStreamServer(address, Relay) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            try:
                yield folder
            finally:
                server.shutdown()
