"""The ways out of a sandbox with no network: the gateway, and a tunnel to the allowed hosts."""

import os
import re
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from attrs import Factory, frozen

from harness.base.hosts import LOOPBACK, Host, proxy_variables, variables_for_proxy
from harness.records.lock import Arm, Environment
from harness.sandbox.base import Service

if TYPE_CHECKING:
    from harness.sandbox.tunnel import Tunnel

# The variables in which programs take a file of certificates to trust.
_OF_ROOTS = re.compile(r"CERT|CA_BUNDLE")


@frozen(kw_only=True)
class WayOut:
    """What a call needs to use its tunnel. It is empty for a call that has none."""

    services: Sequence[Service] = ()
    env: Mapping[str, str] = Factory(dict)
    readable: Sequence[str] = ()


class Tunnels:
    """A run's tunnels on this machine. Calls that may reach the same hosts share one."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._open: dict[object, Tunnel] = {}
        self._guard = threading.Lock()

    def way_out(
        self, arm: Arm, terms: Environment, own_env: Mapping[str, str], *, in_image: bool
    ) -> WayOut:
        """`own_env` are the runtime's variables. A proxy among them goes before the user's."""
        hosts, of_the_task = arm.hosts_in(terms), terms.hosts.get("agent", ())
        if not (hosts or of_the_task) or arm.runtime.has_network or "agent" in terms.network:
            return WayOut()
        proxies = proxy_variables(own_env) or proxy_variables(self._environ)
        services = self._tunnel(hosts, proxies, of_the_task).services
        direct = (name for name in LOOPBACK if Host(name, None) not in map(Host.parse, hosts))
        env = variables_for_proxy(services[0].port, (*direct, *terms.service_names))
        roots = {
            n: path for n, path in own_env.items() if _OF_ROOTS.search(n) and os.path.isfile(path)
        }
        if in_image and (bundle := _roots_of_this_machine()):  # an image may have none
            roots = {"SSL_CERT_FILE": bundle} | roots
        return WayOut(services=services, env=env | roots, readable=list(roots.values()))

    def close(self) -> None:
        for tunnel in self._open.values():
            tunnel.close()

    def _tunnel(
        self, hosts: Sequence[str], proxies: Mapping[str, str], of_a_task: Sequence[str]
    ) -> "Tunnel":
        from harness.sandbox.tunnel import Tunnel  # most runs need no event loop

        key = (*hosts, *proxies.items(), tuple(of_a_task))
        with self._guard:
            if key not in self._open:
                self._open[key] = Tunnel(hosts, proxies, of_a_task)
            return self._open[key]


def _roots_of_this_machine() -> str | None:
    import ssl

    usual = (ssl.get_default_verify_paths().cafile, "/etc/ssl/certs/ca-certificates.crt")
    found = (path for path in (*usual, "/etc/ssl/cert.pem") if path and os.path.isfile(path))
    return next(map(os.path.realpath, found), None)
