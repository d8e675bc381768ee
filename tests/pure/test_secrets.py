"""What is a secret, and what is only a placeholder."""

import json

import pytest

from harness.base.scrub import Scrubber, proxy_credentials, url_credentials


@pytest.mark.parametrize(
    "value",
    [
        "x",
        "123",
        "test",
        "EMPTY",
        "ollama",
        "lm-studio",
        "sk-xxxx",
        "not-needed",
        "your_api_key_here",
    ],
)
def test_a_placeholder_is_not_scrubbed(value):
    assert Scrubber([value]).text(f"la{value}") == f"la{value}"


@pytest.mark.parametrize(
    "value", ["tiger", "hunter2", "4821", "sk-test-4eC39HqLyjWD", "test-9f8e7d"]
)
def test_any_other_value_is(value):
    assert Scrubber([value]).text(f"la{value}") == "la[redacted]"


@pytest.mark.parametrize("inner", [True, False])
@pytest.mark.parametrize("outer", [True, False])
def test_a_secret_is_found_in_json_that_is_quoted_in_json(inner, outer):
    secret = 'hunter2-"é"-\\-0123'
    printed = json.dumps({"token": secret}, ensure_ascii=inner)
    line = Scrubber([secret]).text(json.dumps({"output": printed}, ensure_ascii=outer))
    assert json.loads(json.loads(line)["output"]) == {"token": "[redacted]"}


@pytest.mark.parametrize(
    ("address", "hidden"),
    [
        ("http://ann:s3cret@proxy:3128", "s3cret"),
        ("http://ann:PASS@proxy", "PASS"),
        ("https://ann:one@two@host/", "one@two"),
        ("https://ghp_0123456789abcdef@github.com/a/b", "ghp_0123456789abcdef"),
        ("https://host/v1?api_key=AIza-123&x=1", "AIza-123"),
        ("postgres://ann:Zq7x/Wv9k@db/x", "Wv9k"),
        ("redis://:Zq7x/Wv9k@db", "Zq7x"),
        ("postgres://ann:one@two/three@db:5432/x", "three"),
        ("postgres://ann:Zq7x#Wv9k?@db/x", "Wv9k"),
        ("http://localhost:4873/@scope/package", None),
        ("http://[::1]:80/users/ann@example.org", None),
        ("ssh://git@github.com/a/b", None),
        ("postgres://postgres:postgres@localhost/db", None),
        ("https://host/users/ann@example.org", None),
    ],
)
def test_the_credential_of_an_address_is_found_and_a_plain_name_is_not(address, hidden):
    scrubbed = Scrubber(url_credentials(address)).text(address)
    assert hidden not in scrubbed if hidden else scrubbed == address


def test_a_proxy_needs_no_scheme_and_its_header_is_a_secret_too():
    scrubber = Scrubber(
        proxy_credentials({"https_proxy": "ann:s3cret@proxy:3128", "OTHER": "a:b@c"})
    )
    assert (
        scrubber.text("Basic YW5uOnMzY3JldA== s3cret a:b@c") == "Basic [redacted] [redacted] a:b@c"
    )


@pytest.mark.parametrize("password", ["8080/Wv9k", "Zq7x Wv9k", "Zq7x#Wv9k", "Zq7x@a/Wv9k"])
def test_a_proxys_password_is_all_before_its_last_at_sign(password):
    proxy = f"http://ann:{password}@proxy:3128"
    assert Scrubber(proxy_credentials({"ALL_PROXY": proxy})).text(proxy) == (
        "http://[redacted]@proxy:3128"
    )
