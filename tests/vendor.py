"""A stand-in for the internet: a proxy on loopback that answers for any host, over TLS."""

import asyncio
import ssl
from contextlib import closing, suppress

import trustme

from harness.processes.event_loop import EventLoop


class Vendor(EventLoop):
    """It passes what is sent to any host on to one local port. `asked` has each CONNECT's head."""

    def __init__(self, port, folder):
        super().__init__()
        self._port, self._authority, self.asked = port, trustme.CA(), []
        self.roots = folder / "roots.pem"
        self._authority.cert_pem.write_to_path(self.roots)
        self._server = self.wait(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    @property
    def hosts(self):
        return {head.split()[1] for head in self.asked}

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)
        super().close()

    async def _serve(self, reader, writer):
        with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
            self.asked.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
            name, _, port = head.split()[1].rpartition(":")
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            self._authority.issue_cert(name).configure_cert(context)
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            if port == "443":
                await writer.start_tls(context)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(source, target):
    with closing(target):
        while data := await source.read(1 << 16):
            target.write(data)
