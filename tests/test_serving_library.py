"""The calls of stoker.h that a server needs and a plain program does not."""

import ctypes
import io
from ctypes import POINTER, byref, c_char_p, c_size_t

import numpy as np
import pytest
from PIL import Image

import binding
import vision
from serving import ONES, adder, parse_model


def set_dims(model, **dims):
    options = binding.make_options(dims=dims)
    binding.check(binding.library().stoker_model_set_dims(model.handle, options.dims, c_size_t(len(dims))))


def test_ranges_may_be_given_after_the_load_and_before_a_session():
    with binding.Model(adder(1, "n, m"), dims={"m": 4, "n": (1, 1, 9)}) as model:
        set_dims(model, n=(1, 1, 2))
        for wrong, message in (({"m": 4}, "no free dimension 'm'"), ({"n": (3, 2, 5)}, "min <= opt")):
            with pytest.raises(binding.Error, match=message):
                set_dims(model, **wrong)
        assert model.run({"x": ONES})["y"].tolist() == [[2] * 4]
        with pytest.raises(binding.Error, match="from 1 to 2"):
            model.run({"x": ONES.repeat(3, 0)})
        with pytest.raises(binding.Error, match="once the model has a session"):
            set_dims(model, n=(1, 1, 3))


def test_a_session_is_ready_for_the_shapes_and_deciding_values_that_it_has_run():
    source = parse_model("(float[n] x, int64[1] k) => (float[m] y)", "y = Tile(x, k)")
    calls = [{"x": np.ones(n, np.float32), "k": np.int64([k])} for n, k in ((2, 2), (3, 2), (2, 3))]
    with binding.Model(source) as model, model.session() as session:

        def is_ready(inputs):
            return binding.library().stoker_session_is_ready(session.handle, binding.describe(inputs), c_size_t(2))

        for done, inputs in enumerate(calls):
            assert list(map(is_ready, calls)) == [i < done for i in range(3)]
            session.run(inputs)
        assert not is_ready(calls[0] | {"k": np.int32([2])})


def test_labels_are_a_files_or_the_models_own(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeffun\r\ndeux\r\nélan\r\n".encode())

    def labels(path, classes):
        names = POINTER(c_char_p)()
        binding.check(binding.library().stoker_model_labels(model.handle, path, c_size_t(classes), byref(names)))
        found = names and [name.decode() for name in names[:classes]]
        ctypes.CDLL(None).free(names)
        return found or None

    with binding.Model(vision.colour_classifier({"names": "['a', 'b']"})) as model:
        assert [labels(None, classes) for classes in (0, 2, 3)] == [None, ["a", "b"], None]
        assert labels(bytes(tmp_path / "a.txt"), 3) == ["un", "deux", "élan"]
        with pytest.raises(binding.Error, match="has 3 names"):
            labels(bytes(tmp_path / "a.txt"), 2)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_picture_is_measured_upright(kind):
    exif, file, image = Image.Exif(), io.BytesIO(), vision.RawImage()
    exif[0x112] = 6
    Image.new("RGB", (30, 20)).save(file, kind, exif=exif)
    measure = binding.library().stoker_image_measure
    binding.check(measure(file.getvalue(), c_size_t(file.tell()), byref(image)))
    assert (image.width, image.height, image.pixels) == (20, 30, None)
    assert measure(b"text", c_size_t(4), byref(image)) == binding.INVALID


def test_a_trimmed_classifier_goes_on(device):
    with vision.Classifier(vision.colour_classifier(), device) as classifier:
        for index, colour in enumerate(("red", "lime", "blue")):
            vision.library().stoker_vision_trim(classifier.handle)
            assert classifier.run(vision.plain_jpeg(colour))[0].rows[0, 5] == index
