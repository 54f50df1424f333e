"""Bad files harm nothing else, and get the same verdict on every device. Albums and their memory."""

import contextlib
import ctypes
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import binding
import driver
import stoker
from decoding import (
    END,
    GOOD,
    Album,
    Reader,
    bad_files,
    claiming,
    damaged_copies,
    lossless_jpeg,
    saved,
    scan_start,
    too_large,
)
from vision import jpeg, pillow_pixels, scene

EVERY_DECODER = pytest.mark.parametrize(
    ("device", "decoder"),
    [("cpu", "auto"), *(pytest.param("cuda", name, marks=pytest.mark.gpu) for name in ("auto", "libjpeg", "nvjpeg"))],
)


@EVERY_DECODER
def test_g1_one_bad_file_in_32_fails_alone_and_the_next_call_works(device, decoder):
    good = [jpeg(scene(16 + i, 17, i)) for i in range(32)]
    bad = bad_files()
    with Reader(device, decoder) as reader:
        wanted = [result.pixels for result in reader.decode(*good)]
        for i, (data, cause) in enumerate(bad):
            place = 31 * i // (len(bad) - 1)
            results = reader.decode(*good[:place], data, *good[place + 1 :])
            assert cause in (results[place].error or "it was accepted")
            assert [k for k in range(32) if not np.array_equal(results[k].pixels, wanted[k])] == [place]


def host_bytes():
    """What malloc() has given out."""

    class Counts(ctypes.Structure):
        _fields_ = (("numbers", ctypes.c_size_t * 10),)

    process = ctypes.CDLL(None)
    if sanitized := getattr(process, "__sanitizer_get_current_allocated_bytes", None):
        sanitized.restype = ctypes.c_size_t
        return sanitized()
    process.mallinfo2.restype = Counts
    numbers = process.mallinfo2().numbers
    return numbers[4] + numbers[7]


@pytest.mark.parametrize(
    ("device", "failures"),
    [
        ("cpu", 20_000),
        pytest.param("cuda", 300, marks=pytest.mark.gpu),
        pytest.param("cuda", 100_000, marks=[pytest.mark.gpu, pytest.mark.heavy]),
    ],
)
def test_g2_failures_leave_memory_and_descriptors_flat(device, failures):
    files = [data for data, _ in bad_files()]
    allocator = driver.Allocator()

    def fail(reader, count):
        for _ in range(-(-count // len(files))):
            with Album(reader, files) as album:
                assert all(picture.status for picture in album.pictures)
        return host_bytes(), (allocator.calls, len(list(Path("/proc/self/fd").iterdir())))

    with driver.primary_context() if device == "cuda" else contextlib.nullcontext():
        with Reader(device, threads=1, **allocator.options) as reader:
            bytes_before, counts_before = fail(reader, failures // 10)
            bytes_after, counts_after = fail(reader, failures)
        assert counts_after == counts_before
        assert bytes_after - bytes_before < 100_000
        assert not allocator.live


@EVERY_DECODER
def test_g3_a_file_cut_anywhere_is_an_error_even_where_the_whole_file_was_just_decoded(device, decoder):
    with Reader(device, decoder) as reader:
        for restarts in (0, 1):
            whole = jpeg(scene(40, 16), quality=5, restart_marker_blocks=restarts)
            lengths = range(scan_start(whole), len(whole) - 2)
            for ending in (b"", END):
                assert not any(result.error for result in reader.decode(*[whole] * len(lengths)))
                results = reader.decode(*(whole[:length] + ending for length in lengths))
                assert [length for length, result in zip(lengths, results, strict=True) if not result.error] == []


def test_g3_so_is_a_file_of_any_other_kind():
    image = scene(24, 16)
    kinds = [jpeg(image), jpeg(image, progressive=True), saved(image, "PNG"), saved(image, "WEBP")]
    with Reader("cpu") as reader:
        for whole in (*kinds, lossless_jpeg(np.asarray(image), 4, 0, 4)):
            assert all(result.error for result in reader.decode(*(whole[:length] for length in range(len(whole)))))


@pytest.mark.gpu
@pytest.mark.parametrize("count", [100, pytest.param(3000, marks=pytest.mark.heavy)])
@pytest.mark.parametrize("restarts", [0, 2])
def test_damaged_files_get_the_hosts_verdict_and_pixels_and_leave_their_neighbours_alone(restarts, count):
    neighbour = jpeg(scene(16, 8))  # which fills its room exactly, so that a stray store would land in it
    copies = list(damaged_copies(count, restarts, restart_marker_blocks=restarts, optimize=not restarts))
    files = [data for i, copy in enumerate(copies) for data in ([copy] if i % 4 else [neighbour, copy, neighbour])]
    with Reader("cpu") as host, Reader("cuda") as gpu, Reader("cuda", "nvjpeg") as nvjpeg:
        wanted, found = host.decode(*files), gpu.decode(*files)
        assert [result.error for result in nvjpeg.decode(*files[:140])] == [result.error for result in wanted[:140]]
    assert [result.error for result in found] == [result.error for result in wanted]
    assert [i for i in range(len(files)) if not np.array_equal(found[i].pixels, wanted[i].pixels)] == []
    outcomes = {result.decoder for data, result in zip(files, found, strict=True) if data != neighbour}
    assert outcomes == {None, "libjpeg", "stoker"}


def test_damaged_files_of_other_kinds_are_decoded_or_refused_by_name():
    random, image = np.random.default_rng(0), scene(24, 16)
    kinds = {
        "PNG": saved(image, "PNG"),
        "WebP": saved(image, "WEBP"),
        "JPEG": lossless_jpeg(np.asarray(image), 4, 1, 4),
    }
    with Reader("cpu") as reader:
        for name, whole in kinds.items():
            places = [*range(12, 70), *random.integers(70, len(whole), 60)]
            results = reader.decode(*(whole[:at] + random.bytes(1) + whole[at + 1 :] for at in places))
            errors = [result.error for result in results if result.error]
            assert len(errors) > 10
            assert all(name in error or "above the limit" in error for error in errors), errors


@pytest.mark.gpu
def test_a_header_that_claims_too_much_is_refused_before_any_allocation():
    allocator, picture = driver.Allocator(), scene(8, 8)
    png = saved(picture, "PNG")
    short = [claiming(16000, 16000, jpeg(picture.convert(mode))) for mode in ("RGB", "CMYK")]
    short += [claiming(16000, 16000, jpeg(picture, progressive=True), b"\xff\xc2")]
    short += [png[:16] + (16000).to_bytes(4) * 2 + png[24:]]
    with driver.primary_context(), Reader("cuda", **allocator.options) as reader:
        assert all(result.error for result in reader.decode(*too_large(), *short))
        assert allocator.calls == 0


def test_the_smallest_files_of_large_pictures_are_not_taken_for_cut_ones():
    flat = Image.new("L", (2000, 2000), 128)
    files = {"png": saved(Image.new("1", flat.size), "PNG", optimize=True)}
    files |= {progressive: jpeg(flat, optimize=True, progressive=progressive) for progressive in (False, True)}
    with Reader("cpu") as reader:
        reader.check(files)


@pytest.mark.gpu
def test_a_reader_outlasts_a_lack_of_memory_and_a_warm_one_allocates_none():
    allocator = driver.Allocator(limit=1 << 20)
    with driver.primary_context(), Reader("cuda", **allocator.options) as reader:
        for count in (20, 200):  # too many to work on, and too many to hold
            with pytest.raises(binding.Error, match="out of GPU memory"):
                reader.decode(*[GOOD] * count)
        reader.check({"good": GOOD})
        before = driver.emulator_count("total_allocations"), allocator.calls
        reader.check({"good": GOOD})
        assert (driver.emulator_count("total_allocations"), allocator.calls) == before


@pytest.mark.gpu
def test_g1_pictures_that_could_never_fit_fail_alone():
    large, larger = (jpeg(Image.new("RGB", (side, side))) for side in (800, 900))
    with driver.primary_context(), Reader("cuda", **driver.Allocator(limit=1 << 20).options) as reader:
        results = reader.decode(large, GOOD, b"junk", larger, GOOD)
    assert ["out of GPU memory" in (result.error or "") for result in results] == [True, False, False, True, False]
    assert [np.array_equal(result.pixels, pillow_pixels(GOOD)) for result in results] == [0, 1, 0, 0, 1]


def test_an_album_outlives_later_calls_and_its_reader(device):
    with Reader(device) as reader:
        album = Album(reader, [b"", GOOD])
        reader.decode(jpeg(scene(64, 48, 1)), b"junk")
    with album:
        assert album[0].error == "the file is empty"
        assert np.array_equal(album[1].pixels, pillow_pixels(GOOD))
        for index, cause in ((0, "the file is empty"), (2, "has no picture 2")):
            with pytest.raises(binding.Error, match=cause):
                binding.check(binding.library().stoker_album_copy(album.handle, ctypes.c_size_t(index), b"room"))


@pytest.mark.parametrize("decoder", ["nvjpeg", "stoker"])
def test_the_decoders_of_the_gpu_are_refused_on_the_cpu(decoder):
    with pytest.raises(stoker.Error, match="needs a GPU"):
        stoker.decode(GOOD, decoder=decoder)


@pytest.mark.gpu
def test_k2_a_picture_that_its_consumer_drops_makes_the_reader_wait_for_that_stream():
    with driver.primary_context(), driver.new_stream() as stream:
        picture = stoker.decode(GOOD, "cuda")
        capsule = picture.__dlpack__(stream=stream.value)
        before = driver.emulator_count("stream_waits")
        del capsule
        assert driver.emulator_count("stream_waits") == before + binding.EMULATED
        assert np.array_equal(picture, pillow_pixels(GOOD))


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("decoder", ["stoker", "libjpeg", "nvjpeg"])
def test_k2_a_slow_kernel_still_reading_a_picture_never_sees_the_next(decoder):
    torch = pytest.importorskip("torch")
    files = [jpeg(scene(320, 240, seed)) for seed in range(2)]
    wanted = [np.asarray(stoker.decode(data, "cuda", decoder=decoder)) for data in files]
    copies, addresses = [], set()
    with torch.cuda.stream(torch.cuda.Stream()):
        for i in range(200):
            picture = torch.from_dlpack(stoker.decode(files[i % 2], "cuda", decoder=decoder))
            addresses.add(picture.data_ptr())
            torch.cuda._sleep(4_000_000)
            copies.append(picture.clone())
            del picture
    torch.cuda.synchronize()
    assert len(addresses) == 1
    assert sum(not np.array_equal(copy.cpu(), wanted[i % 2]) for i, copy in enumerate(copies)) == 0
