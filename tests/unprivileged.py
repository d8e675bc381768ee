"""Running a command with less than the tests themselves may have."""

import subprocess

from support import lacking, program

_FORBID = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'


def without_user_namespaces():
    """Words to put before a command. It then has no privilege, and can make no namespace."""
    inside = [program("unshare"), "--user", "--map-root-user", "sh", "-c", _FORBID, "sh"]
    words = [*inside, program("setpriv"), "--bounding-set=-all", "--inh-caps=-all", "--"]
    if subprocess.call([*words, "true"], stderr=subprocess.DEVNULL):
        lacking("a user namespace, in which to forbid further ones")
    assert subprocess.call([*words, "unshare", "--user", "true"], stderr=subprocess.DEVNULL)
    return words
