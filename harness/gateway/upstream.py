"""The connection to a provider, with TLS verified and the usual proxy and CA settings honoured."""

import ssl
from collections.abc import Collection, Mapping
from functools import cached_property
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from yarl import URL

_HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
_OF_THE_BODY = {"content-length", "content-encoding"}
_NOT_SENT = {"host", "expect", "cookie", "accept-encoding", "proxy-authorization"}
_CREDENTIALS = {"authorization", "x-api-key", "api-key"}


def passed_back(headers: Mapping[str, str]) -> dict[str, str]:
    left_out = _HOP_BY_HOP | _OF_THE_BODY | _CREDENTIALS | {"set-cookie", "location"}
    return {name: value for name, value in headers.items() if name.lower() not in left_out}


class Upstream:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._session: aiohttp.ClientSession | None = None

    async def post(
        self, url: str, headers: Mapping[str, str], body: bytes, key: str | None
    ) -> aiohttp.ClientResponse:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                # The call's own time limit bounds a reply that stalls.
                timeout=aiohttp.ClientTimeout(sock_connect=30),
            )
        left_out = _HOP_BY_HOP | _OF_THE_BODY | _NOT_SENT | _CREDENTIALS
        sent = {name: value for name, value in headers.items() if name.lower() not in left_out}
        sent["Accept-Encoding"] = "identity"  # compression would hold a stream back
        if key:
            sent |= _credentials(url, {name.lower() for name in headers}, key)
        return await self._session.post(
            URL(url, encoded=True),
            data=body,
            headers=sent,
            allow_redirects=False,  # the key goes to the approved address and nowhere else
            proxy=self._proxy(url),
            ssl=self._tls if url.startswith("https:") else True,
        )

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _setting(self, name: str) -> str | None:
        return self._environ.get(name.lower()) or self._environ.get(name)

    def _proxy(self, url: str) -> str | None:
        """Not `trust_env`, which would also send credentials from `.netrc`."""
        parts = urlsplit(url)
        proxy = self._setting(f"{parts.scheme.upper()}_PROXY") or self._setting("ALL_PROXY")
        bypass = {"no": self._setting("NO_PROXY") or ""}
        return None if not proxy or proxy_bypass_environment(parts.netloc, bypass) else proxy

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
        for bundle in set(filter(None, map(self._environ.get, names))):
            context.load_verify_locations(bundle)
        return context


def _credentials(url: str, given: Collection[str], key: str) -> dict[str, str]:
    """The key goes in the header that the client used for its token. Azure has one of its own."""
    if "x-api-key" in given:
        return {"x-api-key": key}
    is_entra_token = key.startswith("eyJ")
    if "api-key" in given or (
        (urlsplit(url).hostname or "").endswith(".azure.com") and not is_entra_token
    ):
        return {"api-key": key}
    return {"Authorization": f"Bearer {key}"}
