"""An RFC 3161 authority on loopback, whose tokens `openssl ts` makes."""

import subprocess
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from support import program

CONFIGURATION = """\
[tsa]
default_tsa = ours
[ours]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4.1
digests = sha256, sha512
ess_cert_id_alg = sha256
"""


def certificate(name, key, issuer, issuer_key, extension, lasts):
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string(f"CN={issuer}"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=2))
        .not_valid_after(now + lasts)
        .add_extension(extension, critical=True)
        .sign(issuer_key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )


class Authority:
    """`answer` may change each reply. With `chain`, a token holds the certificates above it."""

    def __init__(self, folder, *, lasts=timedelta(days=1), chain=False):
        self.folder, self.chain, self.asked, self.answer = folder, chain, [], lambda reply: reply
        folder.mkdir()
        root, middle, signer = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
        issues = x509.BasicConstraints(ca=True, path_length=None)
        stamps = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.TIME_STAMPING])
        self.root = certificate("Root", root, "Root", root, issues, lasts)
        above = certificate("Middle", middle, "Root", root, issues, lasts)
        issuer = ("Middle", middle) if chain else ("Root", root)
        forms = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        for name, data in {
            "root.pem": self.root,
            "chain.pem": above + self.root,
            "signer.pem": certificate("Test authority", signer, *issuer, stamps, lasts),
            "signer.key": signer.private_bytes(*forms, serialization.NoEncryption()),
            "serial": b"01\n",
            "tsa.cnf": CONFIGURATION.encode(),
        }.items():
            (folder / name).write_bytes(data)
        self._server = HTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}/tsa"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def openssl(self, *arguments, **options):
        command = [program("openssl"), "ts", *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, check=False, **options)

    def reply(self, query):
        (self.folder / "query").write_bytes(query)
        chain = ["-chain", "chain.pem"] if self.chain else []
        return self.openssl("-reply", "-config", "tsa.cnf", "-queryfile", "query", *chain).stdout

    def token_for(self, path):
        return self.reply(self.openssl("-query", "-data", path, "-sha256", "-cert").stdout)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _handler(self):
        authority = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                query = self.rfile.read(int(self.headers["Content-Length"]))
                authority.asked.append(query)
                reply = authority.answer(authority.reply(query))
                self.send_response(200 if reply else 503)
                self.end_headers()
                self.wfile.write(reply or b"")

            def log_message(self, *_):
                pass

        return Handler
