"""The peer on a GPU: torch.compile with frozen weights, in float16 and channels-last, replayed as a CUDA graph.

Each case has a process of its own, which compiles in prepare() and is later asked to measure().
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from bench import networks
from bench.cases import Case, Result, median_ms, worst_error
from bench.catalogue import MODELS, Tensors

prepared: dict[str, tuple[Callable[[], object], Tensors]] = {}


def by_name(case: Case, result: object) -> Tensors:
    """A model's result on the host, however it is nested."""
    arrays = [tensor.cpu().numpy() for tensor in torch.utils._pytree.tree_leaves(result)]
    return dict(zip(MODELS[case.name].outputs, arrays, strict=True))


def as_graph(run: Callable[[], object]) -> Callable[[], object]:
    """Captures `run`, and gives a function that launches the graph and waits for it."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = run()

    def replay() -> object:
        graph.replay()
        torch.cuda.synchronize()
        return output

    return replay


@torch.no_grad()
def prepare(case: Case, card: AbstractContextManager[object]) -> None:
    """Compiles the model, and notes what the float32 model gives on the CPU. `card` is a lock that all cases share."""
    network, _ = networks.create(case.name)
    inputs = [torch.from_numpy(array) for array in case.draw().values()]
    reference = by_name(case, network(*inputs))
    dtype = torch.float16 if case.device == "cuda" else torch.float32

    def place(tensor: Tensor) -> Tensor:
        layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
        return tensor.to(case.device, dtype if tensor.is_floating_point() else tensor.dtype, memory_format=layout)

    network = network.to(case.device, dtype, memory_format=torch.channels_last)
    inputs = [place(tensor) for tensor in inputs]
    # cuDNN times its algorithms when it first sees a shape, so the cases take turns at that.
    torch.backends.cudnn.benchmark = True
    with card:
        by_name(case, network(*inputs))
    run = functools.partial(torch.compile(network), *inputs)
    for _ in range(3):
        by_name(case, run())
    prepared[case.name] = run, reference


@torch.no_grad()
def measure(case: Case) -> Result:
    run, reference = prepared[case.name]
    if case.device == "cuda":
        run = as_graph(run)
    else:
        torch.set_num_threads(case.threads)
    error = worst_error(case, by_name(case, run()), reference)
    return Result(median_ms(run), error)
