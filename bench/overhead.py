"""Times a run through each interface, beside a bare launch of its CUDA graph: python -m bench.overhead MODEL"""

import json
import subprocess
import sys

import numpy as np
import torch

from bench.cases import BUILD, median_ms

sys.path.insert(0, str(BUILD / "python"))
import stoker


def main(path: str) -> None:
    times = json.loads(subprocess.run([BUILD / "programs/overhead", path], stdout=subprocess.PIPE, check=True).stdout)
    model = stoker.load(path, "cuda", "fp16")
    on_host = {
        port.name: np.zeros([n if isinstance(n, int) else 1 for n in port.shape or ()], port.dtype)
        for port in model.inputs
    }
    on_gpu = {name: torch.from_numpy(array).cuda() for name, array in on_host.items()}
    model.run(on_gpu)
    rows = {
        "bare launch and wait": times["bare_us"],
        "C, tensors on the GPU": times["c_us"],
        "Python, PyTorch's tensors": 1000 * median_ms(lambda: model.run(on_gpu)),
        "C, tensors on the host": times["c_host_us"],
        "Python, NumPy's arrays": 1000 * median_ms(lambda: model.run(on_host)),
    }
    print("| Run | us | Over the bare launch |\n|---|---|---|")
    for title, time in rows.items():
        print(f"| {title} | {time:.1f} | {time - times['bare_us']:.1f} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
