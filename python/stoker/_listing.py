"""The files that `stoker detect` takes for some paths, with its words for those that cannot be read.

Ray's own reader ends the job at such a file.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from ._decode import Failure

ENDINGS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp")
MAX_FILE_MIB = 512


def search(folder: str, parents: frozenset[Path]) -> Iterator[str]:
    real = Path(os.path.realpath(folder))
    if real in parents:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder  # reading it will say why
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        try:
            is_folder, is_file = entry.is_dir(), entry.is_file() or not Path(entry).exists()
        except OSError:
            is_folder, is_file = False, True  # as is a link that leads nowhere, so that it gets its error
        if is_folder:
            yield from search(entry.path, parents | {real})
        elif is_file and entry.name.lower().endswith(ENDINGS):
            yield entry.path


def list_pictures(path: str) -> list[str]:
    """A file, or a folder with no pictures, stands for itself."""
    return list(search(path, frozenset())) or [path]


def read_picture(path: bytes) -> bytes | Failure:
    try:
        with Path(os.fsdecode(path)).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_MIB << 20:
                return {"error": f"the file is larger than {MAX_FILE_MIB} MiB"}
            return file.read()
    except IsADirectoryError:
        return {"error": "the folder holds no JPEG, PNG or WebP files"}
    except OSError as error:
        return {"error": str(error.strerror)}
