"""The work that needs PyTorch. It runs in child processes, so that the benchmark itself never imports it."""

import logging
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager

from bench.cases import Case, Result


def start_worker(threads: int) -> ProcessPoolExecutor:
    """One process that keeps its state between jobs and prepares with `threads` threads."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), configure, (threads,))


def configure(threads: int) -> None:
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)
    # The exporter's notes about operators that these models lack would bury the results.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


def prepare_peer(case: Case, card: AbstractContextManager[object]) -> None:
    from bench import torch_peer

    torch_peer.prepare(case, card)


def measure_peer(case: Case) -> Result:
    from bench import torch_peer

    return torch_peer.measure(case)
