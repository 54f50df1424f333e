"""Decoding, on both devices, against Pillow."""

import gc

import numpy as np
import pytest

import stoker
from vision import jpeg, pillow_pixels, scene


def test_a_list_gives_each_file_its_own_place_and_outlives_later_calls(device):
    files = [jpeg(scene(50, 31)), b"junk", jpeg(scene(9, 70))]
    first, failed, last = stoker.decode(files, device)
    assert isinstance(first, np.ndarray if device == "cpu" else stoker.Tensor)
    for _ in range(4):
        stoker.decode(files[::-1], device)
    gc.collect()
    assert np.array_equal(first, pillow_pixels(files[0]))
    assert np.array_equal(last, pillow_pixels(files[2]))
    assert "not a JPEG" in failed["error"]
    assert stoker.decode([], device) == []
    with pytest.raises(stoker.Error, match="not a JPEG"):
        stoker.decode(b"junk", device)
