"""An agent that times the first byte of 50 KB requests, in turn direct and through the gateway."""

import http.client
import json
import os
import statistics
import sys
import time
from urllib.parse import urlsplit

addresses = sys.argv[1], os.environ["OPENAI_BASE_URL"]
connections = [http.client.HTTPConnection(urlsplit(address).netloc) for address in addresses]
headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
times: tuple[list[float], ...] = [], []
for number in range(300):
    history = [{"role": "user", "content": f"{number} {'some words ' * 112}"} for _ in range(40)]
    body = json.dumps({"model": "m", "stream": True, "input": history}).encode()
    for connection, taken in zip(connections, times, strict=True):
        time.sleep(0.005)  # as an agent works between requests, while the last one is settled
        began = time.perf_counter()
        connection.request("POST", "/v1/responses", body, headers)
        reply = connection.getresponse()
        reply.read(1)
        taken.append(time.perf_counter() - began)
        reply.read()
        assert reply.status == 200
print(json.dumps(list(map(statistics.median, times))))
