"""Small container images, made with no network."""

import io
import os
import re
import subprocess
import tarfile

from support import program


def podman(*arguments, data=None):
    return subprocess.run(
        [program("podman"), *arguments], input=data, capture_output=True, check=True
    ).stdout.decode()


def import_image(name, note=b"", libraries_of=()):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(os.path.realpath(program("busybox")), "bin/busybox")
        for tool in ("sh", "cat", "touch", "sleep", "grep", "mkdir", "chmod"):
            link = tarfile.TarInfo(f"bin/{tool}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
        if libraries_of:
            said = subprocess.check_output(["ldd", "/bin/bash", *libraries_of], text=True)
            for path in {"/bin/bash", *re.findall(r"(/\S+) \(0x", said)}:
                tar.add(os.path.realpath(path), path)
        tar.addfile(tarfile.TarInfo(f"note{note.hex()}"))
    return podman("import", "-", name, data=archive.getvalue()).split()[-1]
