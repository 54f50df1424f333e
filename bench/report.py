"""The Markdown table of results, and the line that says on what they were measured."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from bench.cases import Result


@dataclass
class Row:
    """A result that is None could not be measured."""

    name: str
    batch: int
    tolerance: float
    stoker: Result | None = None
    peer: Result | None = None

    def is_right(self, result: Result | None) -> bool:
        return result is not None and result.error <= self.tolerance

    def time(self, result: Result | None) -> str:
        """A wrong result has no time worth printing."""
        if result is None:
            return "failed"
        return f"{result.median_ms:.3f}" if self.is_right(result) else f"wrong ({result.error:.1e})"

    def cells(self, with_peer: bool) -> list[str]:
        ours, theirs = self.stoker, self.peer
        cells = [self.name, str(self.batch), self.time(ours)]
        if with_peer:
            comparable = self.is_right(ours) and self.is_right(theirs)
            speed_up = f"{theirs.median_ms / ours.median_ms:.2f}x" if ours and theirs and comparable else ""
            cells += [self.time(theirs), speed_up]
        return cells + ([str(ours.kernels), f"{ours.error:.1e}"] if ours else ["", ""])


def table(rows: list[Row], peer: str | None) -> str:
    peer_columns = [f"{peer} (ms)", "Speed-up"] if peer else []
    heading = ["Model", "Batch", "Stoker (ms)", *peer_columns, "Stoker's kernels", "Stoker's error"]
    rule = ["---"] + ["---:"] * (len(heading) - 1)
    lines = [heading, rule, *(row.cells(peer is not None) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def machine(device: str, threads: int) -> str:
    if device == "cpu":
        fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        processor = next((value.strip() for key, _, value in fields if key.strip() == "model name"), "CPU")
        return f"{processor}, {threads} threads"
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    cards = subprocess.run(query, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return " or ".join(", driver ".join(card.rsplit(", ", 1)) for card in dict.fromkeys(cards)) + ", float16"
