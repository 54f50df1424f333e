"""RNN, GRU and LSTM against ONNX Runtime, and a trained model that streams through one."""

import numpy as np
import onnx
import pytest

import binding
from graphs import GPU_PRODUCT_TOLERANCES, Case, assert_close, attributes, normal, runtime_session

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ORDER = ("x", "W", "R", "B", "lengths", "h", "c", "P")


def layer(kind, steps=4, rows=3, hidden=8, given="B h c", outputs=None, dtype=np.float32, lengths=None, **settings):
    """`given` names the optional operands; those that the kind lacks are left out."""
    ways, wide = 1 + (settings.get("direction") == "bidirectional"), GATES[kind] * hidden
    shapes = {"x": (steps, rows, 5), "W": (ways, wide, 5), "R": (ways, wide, hidden), "B": (ways, 2 * wide)}
    shapes |= {"h": (ways, rows, hidden), "c": (ways, rows, hidden), "P": (ways, 3 * hidden)}
    wanted = {"x", "W", "R", *given.split()} - (set() if kind == "LSTM" else {"c", "P"})
    scales = {"R": hidden**-0.5}
    operands = {n: normal(*shapes[n], dtype=dtype, scale=scales.get(n, 0.6)) for n in shapes if n in wanted}
    if lengths is not None:
        operands["lengths"] = np.int32(lengths)
    names = settings.pop("activations", None)
    text = attributes(hidden_size=hidden, **settings)
    if names:
        text = text.replace("<", f"<activations={str(names.split()).replace(chr(39), chr(34))}, ")
    listed = ", ".join(name if name in operands else "" for name in ORDER).rstrip(", ")
    outputs = outputs or ("y, yh, yc" if kind == "LSTM" else "y, yh")
    return Case(f"{outputs} = {kind}{text}({listed})", **operands)


def check(case, device, precision="exact"):
    found = binding.run(case.model(), case.inputs, device=device, precision=precision)
    assert_close(found, case.expected(), max(1e-4, case.tolerance(), GPU_PRODUCT_TOLERANCES[precision]))


BOTH = {"direction": "bidirectional"}
ON_BOTH_DEVICES = [
    layer("LSTM", given="B h c P", lengths=[4, 0, 2], clip=1.5, **BOTH),
    pytest.param(layer("GRU", steps=19, direction="reverse"), marks=pytest.mark.heavy),
    layer("GRU", given="B", linear_before_reset=1, lengths=[1, 4, 3], **BOTH),
    pytest.param(layer("RNN", given="", rows=1, activations="Relu Tanh", **BOTH), marks=pytest.mark.heavy),
]
ON_THE_CPU = [
    *(
        layer(kind, given=given, direction=direction, lengths=lengths)
        for kind in GATES
        for direction in ("forward", "reverse", "bidirectional")
        for given, lengths in (("", None), ("B h c P", [3, 4, 1]))
    ),
    *(layer(kind, steps=steps, rows=1, hidden=1, **BOTH) for kind in GATES for steps in (1, 2, 16, 17, 257)),
    *(layer(kind, clip=0.4, given="B h c P") for kind in GATES),
    *(layer(kind, lengths=[0, 0, 0]) for kind in ("GRU", "LSTM")),
    layer("GRU", clip=0.4, linear_before_reset=1),
    layer("LSTM", input_forget=1, given="B c P"),
    layer("LSTM", outputs=", , yc"),
    layer("GRU", outputs=", yh"),
    layer("LSTM", dtype=np.float16),
    layer("GRU", activations="HardSigmoid Softsign", activation_alpha=[0.3], activation_beta=[0.4]),
    layer("RNN", activations="Softplus"),
    layer("RNN", activations="ThresholdedRelu", activation_alpha=[0.25]),
    layer(
        "LSTM",
        activations="Sigmoid LeakyRelu ScaledTanh HardSigmoid Elu Affine",
        activation_alpha=[0.2, 0.9, 0.3, 0.7, 0.5],
        activation_beta=[1.2, 0.45, 0.1],
        **BOTH,
    ),
]


@pytest.mark.parametrize("case", ON_BOTH_DEVICES, ids=str)
def test_layer(case, device):
    check(case, device)


@pytest.mark.parametrize("case", ON_THE_CPU, ids=str)
def test_attributes_and_operands(case):
    check(case, "cpu")


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("precision", ["default", "fp16"])
def test_reduced_precision(precision):
    check(layer("LSTM", steps=6, hidden=32), "cuda", precision)


@pytest.mark.parametrize("kind", GATES)
def test_batch_first_layout_is_the_transpose(kind):
    """ONNX Runtime has no such layout, so it gets the other."""
    plain = layer(kind, lengths=[2, 4, 3], **BOTH)
    turned = {n: a.transpose(1, 0, 2).copy() if n in {"x", "h", "c"} else a for n, a in plain.arrays.items()}
    case = Case(plain.text.replace("<", "<layout=1, "), **turned)
    expected = {n: a.transpose((2, 0, 1, 3) if n == "y" else (1, 0, 2)) for n, a in plain.expected().items()}
    assert_close(binding.run(case.model(), case.inputs), expected, 1e-4)


def test_no_steps_and_no_rows():
    case = layer("LSTM", steps=0)
    found = binding.run(case.model(), case.inputs)
    assert found["y"].shape == (0, 1, 3, 8)
    assert_close({"yh": found["yh"]}, {"yh": np.zeros((1, 3, 8), np.float32)})
    case = layer("GRU", rows=0)
    assert binding.run(case.model(), case.inputs)["y"].shape == (4, 1, 0, 8)


@pytest.mark.heavy
def test_a_thousand_steps(device):
    check(layer("LSTM", steps=1000, rows=2, hidden=64, **BOTH), device)


def test_steps_share_their_kernels_and_weights(device, tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path))
    case = layer("LSTM", steps=64, rows=1, hidden=64, outputs=", yh")
    with binding.Model(case.model(), device) as model:
        assert_close(model.run(case.inputs), case.expected(), 5e-3)
        assert model.stats().weight_bytes < 3 * case.arrays["R"].nbytes
    assert device == "cpu" or 2 <= sum(path.is_file() for path in (tmp_path / "kernels").rglob("*")) <= 8


@pytest.mark.gpu
def test_one_flexible_build_serves_any_length_and_batch():
    case = layer("LSTM", given="B", **BOTH)
    model = case.model("free")
    oracle, random = runtime_session(model), np.random.default_rng(0)
    with binding.Model(model, "cuda", "exact", dims={"x0": (1, 2, 18), "x1": (1, 1, 3), "x2": 5}) as loaded:
        for steps, rows in (18, 3), (1, 2), (7, 1):
            feed = {"x": normal(steps, rows, 5)(random)}
            assert_close(loaded.run(feed), dict(zip(("y", "yh", "yc"), oracle.run(None, feed), strict=True)), 1e-4)
        assert len(loaded.builds) == 1


def test_data_decides_the_number_of_steps():
    inner = layer("GRU", steps=9, given="B", **BOTH)
    operands = inner.operands | {"Z": [0], "n": [5]}
    case = Case("part = Slice(x, Z, n);" + inner.text.replace("(x,", "(part,"), **operands)
    check(case, "cpu")


def test_wrong_length_fails_the_run_and_names_the_node(device):
    case = ON_BOTH_DEVICES[2]
    with binding.Model(case.model(), device, "exact") as model:
        for wrong in -1, 5:
            with pytest.raises(binding.Error, match=r"\(GRU\): a sequence length is negative or above"):
                model.run(case.inputs | {"lengths": np.int32([1, wrong, 2])})
        assert_close(model.run(case.inputs), case.expected(), 1e-4)


def changed(case, **operands):
    return Case(case.text, **case.operands | operands)


BAD = {
    "'W' is float32[1,32,6]; expected float32[1,32,5]": changed(layer("LSTM"), W=(1, 32, 6)),
    "'R' is float32[2,24,8]; expected float32[1,24,8]": changed(layer("GRU"), R=(2, 24, 8)),
    "'B' is float32[1,8]": changed(layer("RNN"), B=(1, 8)),
    "'h' is float32[1,2,8]": changed(layer("RNN"), h=(1, 2, 8)),
    "'x' has rank 2": changed(layer("RNN"), x=(4, 5)),
    "'lengths' is int64": changed(layer("RNN", lengths=[1, 1, 1]), lengths=[1, 1, 1]),
    "there are 2 activations; expected 3": layer("LSTM", activations="Tanh Tanh"),
    "the activation 'Gelu' is not supported": layer("RNN", activations="Gelu"),
    "direction is 'sideways'": layer("GRU", direction="sideways"),
    "clip is -1": layer("GRU", clip=-1.0),
    "9000 time steps; the limit is 8192": layer("RNN", steps=9000),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_layer_is_refused_with_its_cause(message):
    with pytest.raises(binding.Error) as caught:
        binding.run(BAD[message].model(), BAD[message].inputs)
    assert message in caught.value.message


def speech(rows, samples):
    """Bursts of a buzz with a wandering pitch and two formants, which the model takes for a voice."""
    time = np.arange(samples) / 16000
    pitch = (110 + 40 * np.arange(rows))[:, None] * (1 + 0.15 * np.sin(2 * np.pi * 3 * time))
    phase = 2 * np.pi * np.cumsum(pitch, axis=1) / 16000
    voice = sum(
        np.sin(k * phase)
        * (np.exp(-(((k * pitch - 600) / 200) ** 2)) + 0.4 * np.exp(-(((k * pitch - 1400) / 300) ** 2)))
        for k in range(1, 25)
    )
    noise = np.random.default_rng(1).standard_normal((rows, samples))
    return (0.2 * voice * np.maximum(np.sin(2 * np.pi * 2 * time), 0) + 0.003 * noise).astype(np.float32)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    ("place", "precision", "bound"),
    [
        ("cpu", "default", 1e-4),
        *(
            pytest.param("cuda", precision, bound, marks=[pytest.mark.gpu, pytest.mark.heavy])
            for precision, bound in (("exact", 1e-4), ("default", 5e-3), ("fp16", 1e-2))
        ),
    ],
)
def test_silero_follows_a_stream_with_its_own_state(material, place, precision, bound, rows):
    path, chunks = material / "models/silero_vad_16k_op15.onnx", 24
    oracle, sound = runtime_session(onnx.load(path)), speech(rows, 64 + 512 * chunks)
    found = [{"stateN": np.zeros((2, rows, 128), np.float32)}]
    expected = [found[0]]
    with binding.Model(path, place, precision) as model:
        for start in range(0, 512 * chunks, 512):
            feed = {"input": sound[:, start : start + 576].copy(), "sr": np.array(16000)}
            found.append(model.run(feed | {"state": found[-1]["stateN"]}))
            results = oracle.run(None, feed | {"state": expected[-1]["stateN"]})
            expected.append(dict(zip(("output", "stateN"), results, strict=True)))
    for name in "output", "stateN":
        ours, theirs = (np.stack([step[name] for step in run[1:]]) for run in (found, expected))
        print(f"{name}: relative L2 {np.linalg.norm(ours - theirs) / np.linalg.norm(theirs):.1e}")
        assert np.linalg.norm(ours - theirs) <= bound * np.linalg.norm(theirs)
        assert np.ptp(theirs) > 0.5
