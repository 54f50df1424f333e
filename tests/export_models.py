"""Exports the models of test_real_models.py, each in a process of its own. Those that are there already are kept.

Trained weights come from Hugging Face. Where it cannot be reached, as with HF_HUB_OFFLINE=1, they are seeded.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from bench import exporting, jobs
from bench.cases import CORES, EXPORTS
from bench.catalogue import MODELS, PUBLISHED


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(PUBLISHED)}")
    parser.add_argument("--jobs", type=int, default=CORES, help="how many at once; default: one for each core")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MODELS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")

    def export(name):
        started = time.monotonic()
        with jobs.start_worker(1) as worker:
            try:
                path = worker.submit(exporting.export, name, EXPORTS).result()
            except Exception as error:
                print(f"{name} failed: {error!r}", error.__cause__ or "", file=sys.stderr)
                return False
        print(f"{path}: {path.with_suffix('.txt').read_text()} ({time.monotonic() - started:.0f} s)", flush=True)
        return True

    with ThreadPoolExecutor(max(arguments.jobs, 1)) as threads:
        return 0 if all(list(threads.map(export, arguments.names or PUBLISHED))) else 1


if __name__ == "__main__":
    sys.exit(main())
