"""Times Stoker beside a peer, checks both against a float32 reference, and prints a Markdown table.

Exports and the peer's compiles share the cores first. After that one thing runs at a time, because Stoker tunes by
timing too. The exit status is 1 if anything failed or gave a wrong result.
"""

import argparse
import contextlib
import functools
import importlib.metadata
import multiprocessing
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path

from bench import exporting, jobs, report, runtimes
from bench.cases import BUILD, CORES, EXPORTS, Case, Result
from bench.catalogue import MODELS, PUBLISHED, YARDSTICKS

PEERS = {"torch": "torch.compile", "onnxruntime": "ONNX Runtime", "none": None}
STARTED = time.monotonic()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def dimension(text: str) -> tuple[str, int]:
    name, _, length = text.rpartition("=")
    return name, positive(length)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    names = f"{', '.join(YARDSTICKS)} (default: these), {', '.join(PUBLISHED)}"
    add("models", nargs="*", metavar="MODEL", help=f"an ONNX file, or one of {names}")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--peer", choices=PEERS, help="default: torch on a GPU, onnxruntime on a CPU")
    add("--batch", type=positive, default=1)
    add("--dim", type=dimension, action="append", default=[], metavar="NAME=N", help="length of a symbolic axis")
    add("--threads", type=positive, default=CORES, help="default: every core")
    add("--exports", type=Path, default=EXPORTS, metavar="DIR", help="where built-in models are kept")
    add("--export-only", action="store_true", help="write the built-in models and stop")
    add("--stoker", type=Path, default=BUILD / "stoker", metavar="FILE", help="the command to time")
    arguments = parser.parse_args()
    arguments.models = list(dict.fromkeys(arguments.models or YARDSTICKS))
    arguments.peer = arguments.peer or ("torch" if arguments.device == "cuda" else "onnxruntime")
    for file in (model for model in arguments.models if model not in MODELS):
        if not Path(file).is_file():
            parser.error(f"{file} is neither a file nor a built-in model")
        if arguments.peer == "torch":
            parser.error(f"PyTorch cannot run {file}; add --peer none")
    if (arguments.device, arguments.peer) == ("cuda", "onnxruntime"):
        parser.error("ONNX Runtime is a peer only with --device cpu")
    if not arguments.export_only and not arguments.stoker.is_file():
        parser.error(f"{arguments.stoker} is missing; run make")
    return arguments


def make_case(model: str, arguments: argparse.Namespace) -> Case:
    path = arguments.exports / f"{model}.onnx" if model in MODELS else Path(model)
    dims = dict(arguments.dim)
    return Case(path.stem, path, model in MODELS, arguments.batch, dims, arguments.device, arguments.threads)


def log(message: str) -> None:
    print(f"[{time.monotonic() - STARTED:4.0f} s] {message}", file=sys.stderr, flush=True)


def attempt(title: str, measure: Callable[[], Result]) -> Result | None:
    """One failure must not cost the rest of the run."""
    try:
        result = measure()
    except Exception:
        log(f"{title} failed:\n{traceback.format_exc()}")
        return None
    log(f"{title}: {result.median_ms:.3f} ms, error {result.error:.1e}")
    return result


def run_pytorch(cases: list[Case], with_peer: bool) -> dict[Path, Result | None]:
    """Writes the exports that are missing and, if asked, measures the peer. Its processes have ended on return."""
    missing = [case for case in cases if not case.path.exists()]
    peers = cases if with_peer else []
    if not missing and not peers:
        return {}
    log(f"exporting {len(missing)} and compiling {len(peers)} models with PyTorch")
    threads = max(1, CORES // (len(peers) or len(missing)))
    with contextlib.ExitStack() as stack:
        card = stack.enter_context(multiprocessing.get_context("spawn").Manager()).Lock()
        workers = [stack.enter_context(jobs.start_worker(threads)) for _ in peers]
        compiles = [worker.submit(jobs.prepare_peer, case, card) for worker, case in zip(workers, peers, strict=True)]
        exports = [
            stack.enter_context(jobs.start_worker(1)).submit(exporting.export, case.name, case.path.parent)
            for case in missing
        ]
        wait(compiles)
        for export in exports:
            export.result()

        def measure(index: int) -> Result:
            compiles[index].result()
            return workers[index].submit(jobs.measure_peer, peers[index]).result()

        return {
            case.path: attempt(f"{case.name}, PyTorch", functools.partial(measure, index))
            for index, case in enumerate(peers)
        }


def compare(case: Case, arguments: argparse.Namespace, peer: Result | None) -> report.Row:
    try:
        reference = runtimes.compute_reference(case)
    except Exception as error:
        log(f"{case.name} has no reference result: {error}")
        return report.Row(case.name, case.batch, tolerance=0)
    if arguments.peer == "onnxruntime":
        peer = attempt(f"{case.name}, ONNX Runtime", lambda: runtimes.measure_onnxruntime(case, reference))
    ours = attempt(f"{case.name}, Stoker", lambda: runtimes.measure_stoker(case, reference, arguments.stoker))
    return report.Row(case.name, reference.batch, reference.tolerance, ours, peer)


def main() -> int:
    arguments = parse_arguments()
    cases = [make_case(model, arguments) for model in arguments.models]
    if arguments.export_only:
        run_pytorch(cases, with_peer=False)
        return 0
    try:
        setting = report.machine(arguments.device, arguments.threads)
    except (OSError, subprocess.CalledProcessError):
        sys.exit("bench: nvidia-smi finds no GPU; try --device cpu")
    peer = PEERS[arguments.peer]
    if peer:
        setting += f"; {arguments.peer} {importlib.metadata.version(arguments.peer)}"
    peer_results = run_pytorch(cases, with_peer=arguments.peer == "torch")
    rows = [compare(case, arguments, peer_results.get(case.path)) for case in cases]
    print(f"{setting}. Median wall time of one run and its wait.\n\n{report.table(rows, peer)}")
    return 0 if all(row.is_right(row.stoker) and (not peer or row.is_right(row.peer)) for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
