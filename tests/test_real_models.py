"""Published models, just as their exporters wrote them, against ONNX Runtime. `pytest -rP` shows errors and weights.

Each is exported once, by export_models.py or here. Only the hub's file of MiniLM needs no PyTorch.
"""

import importlib.util

import numpy as np
import pytest

import binding
from bench import exporting, hub, jobs
from bench.cases import EXCHANGED_SHARE, EXPORTS, pair_rows, relative_l2
from bench.catalogue import PUBLISHED
from whole_models import TARGETS, TOLERANCES, Oracle

EXPORTERS = ("torchvision", "transformers", "timm", "onnxscript")


def exported(name):
    path, ready = EXPORTS / f"{name}.onnx", PUBLISHED[name].ready
    if not path.exists():
        if not all(map(importlib.util.find_spec, EXPORTERS)) and not (ready and hub.fetch(*ready)):
            pytest.skip(f"{name} needs {', '.join(EXPORTERS)}, or else its file in STOKER_EXPORTS")
        with jobs.start_worker(1) as worker:
            worker.submit(exporting.export, name, EXPORTS).result()
    print(f"{name} has {path.with_suffix('.txt').read_text()}")
    return path


def errors_of(name, found, wanted, precision):
    assert {n: array.dtype for n, array in found.items()} == {n: array.dtype for n, array in wanted.items()}
    if PUBLISHED[name].ranked:
        found, wanted = pair_rows(found, wanted, 0 if precision == "exact" else EXCHANGED_SHARE)
    return {output: relative_l2(found[output], wanted[output]) for output in wanted}


@pytest.mark.parametrize(("device", "precision"), TARGETS)
@pytest.mark.parametrize("name", PUBLISHED)
def test_an_export_matches_onnx_runtime_at_two_shapes(name, device, precision):
    path, entry = exported(name), PUBLISHED[name]
    oracle = Oracle(path)
    with binding.Model(path, device, precision) as model:
        for turn, sizes in enumerate([{}, {"batch": 2, **entry.other}]):
            inputs = entry.draw(sizes, seed=1 + turn)
            errors = errors_of(name, model.run(inputs), oracle.run(inputs), precision)
            shape = next(iter(inputs.values())).shape
            print(f"{name} {device} {precision} {shape}, {model.stats().kernels} kernels:", end="")
            print(*(f" {output} {error:.1e}" for output, error in errors.items()), sep=",")
            assert max(errors.values()) <= TOLERANCES[precision]
        assert device == "cpu" or not model.stats().specialised, model.log


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_weights_make_a_fair_test(name):
    """Results that hardly depend on the input, or that are empty, would let a wrong one pass."""
    oracle, entry = Oracle(exported(name)), PUBLISHED[name]
    one, another = (oracle.run(entry.draw({}, seed)) for seed in (1, 2))
    assert all(array.size >= 20 and np.isfinite(array).all() for array in one.values())
    assert max(relative_l2(one[output], another[output]) for output in one) > 5 * TOLERANCES["fp16"]


# "A man is eating food.", "A man is eating a piece of bread." and "The girl is carrying a baby.", as BERT's tokens.
EATING = [101, 1037, 2158, 2003, 5983, 2833, 1012, 102]
BREAD = [101, 1037, 2158, 2003, 5983, 1037, 3538, 1997, 7852, 1012, 102]
BABY = [101, 1996, 2611, 2003, 4755, 1037, 3336, 1012, 102]


def embed(model, sentences, length):
    """The mean of each sentence's own tokens, with a length of 1."""
    ids = np.array([sentence + [0] * (length - len(sentence)) for sentence in sentences])
    mask = (ids > 0).astype(np.int64)
    hidden = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})["last_hidden_state"]
    total = (hidden * mask[..., None]).sum(axis=1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


@pytest.mark.parametrize(("device", "precision"), TARGETS)
def test_padding_a_sentence_keeps_its_embedding(device, precision):
    with binding.Model(exported("minilm_hub"), device, precision) as model:
        padded = embed(model, [EATING, BREAD, BABY], 37)
        alone = np.concatenate([embed(model, [sentence], len(sentence)) for sentence in (EATING, BREAD, BABY)])
    assert (padded * alone).sum(axis=1).min() >= 0.9999
    assert (padded @ padded.T)[np.triu_indices(3, 1)].max() < 0.999, "other sentences must not pass for the same"
