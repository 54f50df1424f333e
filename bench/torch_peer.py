"""The peer on a GPU: torch.compile with frozen weights, in float16 and channels-last, replayed as a CUDA graph.

Each case has a process of its own, which compiles in prepare() and is later asked to measure().
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from bench import networks
from bench.cases import SIDES, Case, Result, median_ms, sample, worst_error

prepared: dict[str, tuple[Callable[[], Tensor], Tensor]] = {}


def as_graph(run: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Captures `run`, and gives a function that launches the graph and waits for it."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = run()

    def replay() -> Tensor:
        graph.replay()
        torch.cuda.synchronize()
        return output

    return replay


@torch.no_grad()
def prepare(case: Case, card: AbstractContextManager[object]) -> None:
    """Compiles the model, and notes what the float32 model gives on the CPU. `card` is a lock that all cases share."""
    network = networks.create(case.name)
    pictures = torch.from_numpy(sample([case.batch, 3, SIDES[case.name], SIDES[case.name]]))
    reference = network(pictures)
    dtype = torch.float16 if case.device == "cuda" else torch.float32
    network = network.to(case.device, dtype, memory_format=torch.channels_last)
    pictures = pictures.to(case.device, dtype, memory_format=torch.channels_last)
    # cuDNN times its algorithms when it first sees a shape, so the cases take turns at that.
    torch.backends.cudnn.benchmark = True
    with card:
        network(pictures).cpu()
    run = functools.partial(torch.compile(network), pictures)
    for _ in range(3):
        run().cpu()
    prepared[case.name] = run, reference


@torch.no_grad()
def measure(case: Case) -> Result:
    run, reference = prepared[case.name]
    if case.device == "cuda":
        run = as_graph(run)
    else:
        torch.set_num_threads(case.threads)
    error = worst_error(case, {"output": run().cpu().numpy()}, {"output": reference.numpy()})
    return Result(median_ms(run), error)
