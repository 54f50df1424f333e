"""Starts a Ray that stays on this machine, and carries a model's files to the workers of any Ray."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray._private import node, ray_constants

from . import _options
from ._model import load


def start(**options: Any) -> None:
    """Joins the cluster at RAY_ADDRESS, or else starts a Ray that listens on loopback and contacts no other host.

    It does nothing if Ray is running. `options` go to ray.init().
    """
    if ray.is_initialized():
        return
    if (options.get("address") or os.environ.get("RAY_ADDRESS") or "local") != "local":
        ray.init(**options)
        return
    # Without this switch Ray replaces even an explicit 127.0.0.1 by the address of the route to 8.8.8.8, and listens on
    # all interfaces. This process read it on importing Ray, and the others will read it from their environment.
    private = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # Ray takes any VFIO device for a TPU, and asks Google's metadata server about it.
    resources = {"TPU": 0} | (options.get("resources") or {})
    with (
        mock.patch.dict(os.environ, private),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # The dashboard's process runs even with the dashboard and the statistics off, and asks three clouds' metadata
        # servers where it is. No option stops that. If Ray renames the method, this fails before anything starts.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        ray.init(**options | {"address": "local", "include_dashboard": False, "resources": resources})


class Parcel:
    """A model and the files that its options name, in Ray's object store, so that workers need no shared disk."""

    def __init__(self, model: _options.Path, options: Mapping[str, Any]) -> None:
        self.options = dict(options)
        plugins, labels = self.options.pop("plugins", ()), self.options.pop("labels", None)
        with tempfile.TemporaryDirectory() as folder:
            # An engine file holds the external data too, and making one finds a bad model before any worker starts.
            engine = Path(folder, Path(model).name)
            load(model, "cpu", plugins=plugins).save(engine)
            start()
            self.model = put(engine)
        self.plugins = [put(plugin) for plugin in plugins]
        self.labels = None if labels is None else put(labels)

    def open(self, loader: Callable[..., Any], **options: Any) -> Any:
        """Calls the loader on copies of the files. It maps or reads them, so they can go at once."""
        with contextlib.ExitStack() as copies:
            options["plugins"] = [copies.enter_context(copy_of(plugin)) for plugin in self.plugins]
            if self.labels is not None:
                options["labels"] = copies.enter_context(copy_of(self.labels))
            return loader(copies.enter_context(copy_of(self.model)), **self.options | options)


def put(path: _options.Path) -> Any:
    return ray.put((Path(path).name, Path(path).read_bytes()))


@contextlib.contextmanager
def copy_of(reference: Any) -> Iterator[Path]:
    name, data = ray.get(reference)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(data)
        yield path
