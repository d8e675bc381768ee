"""What the scanner takes for a key. Each key is put together here, so none stands in this file."""

import base64
import io
import json
import random
import string
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.base.scanner import Scanner, is_env_file
from harness.exports.layers import own_files_of


def random_text(length, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(letters, k=length - 2)) + "7Q"


def encoded(document):
    return base64.urlsafe_b64encode(json.dumps(document).encode()).decode().rstrip("=")


HEADING = "-----BEGIN RSA " + "PRIVATE KEY-----"
KEYS = [
    "AKIA" + random_text(16, string.ascii_uppercase),
    "ghp_" + random_text(36),
    "github_pat_" + random_text(82),
    "glpat-" + random_text(20),
    "sk-ant-api03-" + random_text(93),
    "sk-proj-" + random_text(48),
    "sk_live_" + random_text(24),
    "AIza" + random_text(35),
    "hf_" + random_text(34),
    "xoxb-1234567890-" + random_text(24),
    f"postgres://app:{random_text(14)}@db.example.org",
    f"DB_PASSWORD={random_text(20)}",
    f'"apiKey":  "{random_text(32)}"',
    f'CLIENT_SECRET: "{random_text(32)}"',
    f"{encoded({'alg': 'HS256'})}.{encoded({'sub': 'someone'})}.{random_text(43)}",
    f"{HEADING}\n{random_text(64)}\n{random_text(63)}\n",
]
HARMLESS = [
    f'if line == "{HEADING}": return None',
    "postgres://user:password@localhost, https://{user}:{secret_word}@example.org",
    "OPENAI_API_KEY=sk-" + "x" * 40,
    'API_KEY = os.environ["A_LONG_NAME_OF_A_VARIABLE"]; TOKEN=your-api-key-here-please',
    "task-" + random_text(40) + " disk-" + random_text(40),
    "flask-admin-fix-1234-pagination-in-list-view, task-or-project-selector-dropdown",
    "SECRET_KEY = generate_aes256_key()",
    "ACCA" + "GATTACA" * 5,
    "0123456789abcdef" * 4,
]


def values(*chunks, scanner=None):
    return {hit.value for hit in (scanner or Scanner()).hits(c.encode() for c in chunks)}


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_a_key_is_found_as_the_same_in_a_file_and_in_a_transcript_of_it(key):
    text = f"first line\n{key}\nlast line"
    assert values(text)
    assert values(json.dumps(text)) == values(text)


@pytest.mark.parametrize("text", HARMLESS, ids=range(len(HARMLESS)))
def test_what_only_looks_like_a_key_is_none(text):
    assert values(text) == set()


@given(st.sampled_from(KEYS), st.integers(0, 200), st.text(max_size=50))
def test_a_key_is_found_wherever_the_pieces_end(key, cut, before):
    text = f"{before} \n{key}\n"
    assert values(text[:cut], text[cut:]) >= values(f"{key}\n")


@given(st.binary(max_size=2000))
def test_any_bytes_can_be_scanned(data):
    assert all(hit.value for hit in Scanner().hits([data, KEYS[1].encode(), data]))


def test_a_password_that_has_no_shape_is_found_once_a_file_of_variables_has_set_it():
    scanner, said = Scanner(), "the password is tulip-marmalade, and the port is 80808080"
    assert values(said, scanner=scanner) == set()
    scanner.learn(b'export DB_PASSWORD="tulip-marmalade"\r\nPORT=80808080\nAPI_KEY=changeme\n')
    assert values(said, scanner=scanner) == {b"tulip-marmalade"}


def test_a_plain_word_is_a_secret_only_in_the_file_that_sets_it():
    scanner, settings = Scanner(), b"SECRET_KEY=development\nPARTITION_KEY=customer_id\n"
    assert not scanner.learn(settings)
    assert {hit.value for hit in scanner.hits([settings], sets_variables=True)} == {b"development"}
    assert values("in development, by customer_id", scanner=scanner) == set()


def test_files_of_variables_are_known_by_name():
    assert all(map(is_env_file, [".env", "a/.env.local", "prod.env", "a/.envrc"]))
    assert not any(map(is_env_file, [".env.example", "env", "a.env/b", "environment.py"]))


def tar_of(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


def test_the_files_of_an_image_are_its_configuration_and_all_but_its_packages(tmp_path):
    own = {"app/.env": b"1", "usr/src/app/key": b"2", "root/.npmrc": b"3"}
    packages = {"usr/lib/test.pem": b"4", "app/node_modules/x/key": b"5"}
    image = tmp_path / "image.tar"
    image.write_bytes(tar_of({"config.json": b"{}", "layer.tar": tar_of(own | packages)}))
    found = {name: b"".join(chunks) for name, chunks in own_files_of(image)}
    assert found == {"config.json": b"{}"} | own
