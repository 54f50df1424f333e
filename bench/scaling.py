"""The CPU time of loading long graphs, and of refusing endless ones: python -m bench.scaling"""

import contextlib
import multiprocessing
import statistics
import sys
import tempfile
import time

import onnx

from bench.cases import BUILD

sys.path.insert(0, str(BUILD / "python"))
import stoker

ROUNDS = 15


def chain(nodes: int) -> str:
    pairs = (f"s{i} = Shape(v{i}) v{i + 1} = Reshape(v{i}, s{i})" for i in range(nodes // 2))
    return f"g (float[N, 8] v0) => (v{nodes // 2}) {{ {' '.join(pairs)} }}"


def nested_loops(body: str) -> str:
    inner = f"v = Loop(many, , u) <body = b (i, c, s) => (c, t) {{ {body} }}>"
    outer = f"y = Loop(many, , x) <body = o (j, d, u) => (d, v) {{ {inner} }}>"
    return f"g (float[N] x) => (y) <int64 many = {{4000}}> {{ {outer} }}"


GRAPHS = {
    "Shape and Reshape, 5,000 nodes": chain(5000),
    "Shape and Reshape, 50,000 nodes": chain(50_000),
    "nested loops, refused": nested_loops("t = Neg(s)"),
    "nested loops that compute with the trip's number, refused": nested_loops(
        "f = Cast<to = 1>(i) r = Sqrt(f) t = Add(s, r)"
    ),
}


def load_ms(path: str) -> float:
    start = time.process_time()
    with contextlib.suppress(stoker.Error):
        stoker.load(path, "cpu", dims={"N": (1, 2, 4)}, threads=1).build()
    return 1000 * (time.process_time() - start)


def main() -> None:
    """Each load gets a new process, and the graphs take turns, so that all meet the same neighbours."""
    with tempfile.TemporaryDirectory() as folder, multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        paths = [f"{folder}/{number}.onnx" for number in range(len(GRAPHS))]
        for path, text in zip(paths, GRAPHS.values(), strict=True):
            onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'), path)
        times = pool.map(load_ms, paths * ROUNDS, chunksize=1)
    for number, name in enumerate(GRAPHS):
        print(f"{statistics.median(times[number :: len(GRAPHS)]):7.1f} ms  {name}")


if __name__ == "__main__":
    main()
