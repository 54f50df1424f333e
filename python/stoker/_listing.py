"""The files that `stoker detect` takes for some paths, with its words for those that cannot be read.

Ray's own reader ends the job at such a file.
"""

import os
from pathlib import Path

from . import _native
from ._decode import Failure

MAX_FILE_MIB = 512


def list_pictures(path: str) -> list[str]:
    """A file, or a folder with no pictures, stands for itself."""
    return os.fsdecode(_native.list_pictures(os.fsencode(path))).split("\0")[:-1]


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
