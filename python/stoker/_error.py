"""How the library reports: its exception and its logger."""

import logging
from typing import Literal

Kind = Literal["invalid", "unsupported", "io", "no_memory", "device"]

LOGGER = logging.getLogger("stoker")


class Error(Exception):
    """A failure in Stoker. Its text is one line that names the cause, and `kind` is the C interface's status."""

    __module__ = "stoker"

    def __init__(self, message: str, kind: Kind = "invalid") -> None:
        super().__init__(message)
        self.kind = kind
