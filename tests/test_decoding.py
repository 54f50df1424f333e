"""Good files on both devices, judged by Pillow: every kind of JPEG, PNG and WebP, upright."""

import gc
import json
import re
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import binding
import stoker
from decoding import (
    END,
    NVJPEG_LEVELS,
    Reader,
    exif,
    lossless_jpeg,
    random_jpeg,
    saved,
    segment,
    turned_files,
    without_codes,
)
from vision import jpeg, pillow_pixels, scene


@pytest.fixture
def reader(device):
    with Reader(device) as made:
        yield made


@pytest.fixture
def own(device):
    """The decoder that an ordinary file must get, lest a fault in the kernels hide behind the host."""
    return "libjpeg" if device == "cpu" else "stoker"


def test_f1_all_eight_orientations_in_both_byte_orders_are_turned_upright(reader, own):
    assert set(reader.check(turned_files()).values()) == {own}


def test_f1_png_webp_and_xmp_state_orientations_too(reader):
    image, files = scene(11, 7), {}
    for turn in range(1, 9):
        xmp = (b'<a tiff:Orientation="%d"/>' if turn % 2 else b"<tiff:Orientation>%d</tiff:Orientation>") % turn
        text = PngImagePlugin.PngInfo()
        text.add_itxt("XML:com.adobe.xmp", xmp.decode())
        files |= {(kind, turn): saved(image, kind, exif=exif(turn, ">")) for kind in ("PNG", "WEBP")}
        files |= {(kind, "xmp", turn): saved(image, kind, xmp=xmp, pnginfo=text) for kind in ("JPEG", "PNG", "WEBP")}
    files["EXIF wins"] = jpeg(image, exif=exif(3), xmp=b'tiff:Orientation="6"')
    plain = saved(image, "PNG")
    files["after the pixels"] = plain[:-12] + chunk(b"eXIf", exif(6)[6:]) + plain[-12:]
    reader.check(files)


def test_a_broken_exif_segment_leaves_the_picture_as_stored():
    stored, whole = pillow_pixels(jpeg(scene(16, 9))), exif(6)
    far_directory = whole[:10] + b"\xf0\xff\xff\xff" + whole[14:]
    for broken in (exif(0), exif(9, ">"), far_directory, *(whole[:length] for length in range(1, 25))):
        assert np.array_equal(stoker.decode(jpeg(scene(16, 9), exif=broken)), stored), broken


@pytest.mark.parametrize(("count", "longest"), [(150, 100), pytest.param(2000, 160, marks=pytest.mark.heavy)])
def test_f2_seeded_pictures_have_exactly_libjpeg_turbos_pixels(reader, own, count, longest):
    done, size = 0, 1
    while done < count:  # the size of a call decides how its scans are divided
        seeds = range(done, min(done + size, count))
        assert set(reader.check({seed: random_jpeg(seed, longest) for seed in seeds}).values()) == {own}
        done, size = seeds.stop, 3 * size


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def test_streams_that_fall_into_step_late_or_never_are_right(reader, own):
    page = Image.new("RGB", (640, 400), "white")
    page.paste(scene(40, 40), (300, 200))
    short = {
        "flat": jpeg(Image.new("RGB", page.size, (128, 128, 128)), optimize=True),
        "page": jpeg(page),
        "page, own codes": jpeg(page, optimize=True),
        "noise": jpeg(noise(64, 48), quality=100),
        "one pair of codes": jpeg(noise(48, 48), quality=100, keep_rgb=True, subsampling=0),
        "extremes": jpeg(noise(48, 48).point(lambda level: 255 * (level > 127)), quality=3),
    }
    assert set(reader.check(short).values()) == {own}
    reader.check({"long noise": jpeg(noise(160, 120), quality=100, subsampling=0, optimize=True)})


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("device", ["cuda"])
def test_large_pictures_and_long_lists(reader, own):
    tile = scene(500, 375)
    large = Image.fromarray(np.tile(tile, (11, 12, 1)))
    for options in ({}, {"restart_marker_rows": 1, "exif": exif(6)}, {"quality": 30, "optimize": True}):
        assert reader.check({"large": jpeg(large, **options)}) == {"large": own}
    assert set(reader.check({size: jpeg(scene(*size)) for size in ((65500, 3), (3, 65500))}).values()) == {own}
    files = [jpeg(tile.rotate(angle)) for angle in range(7)]
    wanted = list(map(pillow_pixels, files))
    for i, result in enumerate(reader.decode(*files * 110)):  # more than one set of launches takes
        assert result.decoder == own
        assert np.array_equal(result.pixels, wanted[i % 7]), i


def test_f3_every_file_of_the_material_in_one_batch(material, reader, own):
    paths = sorted([*material.glob("jpeg/**/*.*"), *material.glob("photos/*")])
    files = {str(path.relative_to(material)): path.read_bytes() for path in paths}
    results = dict(zip(files, reader.decode(*files.values()), strict=True))
    opened = 0
    for name, result in results.items():
        try:
            wanted = pillow_pixels(files[name])
        except (OSError, SyntaxError):
            assert "not supported" in (result.error or "it was accepted"), name
            continue
        opened += 1
        assert np.array_equal(result.pixels, wanted), (name, result.error)
    assert opened > 200
    for kind in ("410", "411", "420", "422", "440", "444"):
        assert results[f"jpeg/go/video-001.q50.{kind}.jpeg"].decoder == own, kind


def test_f3_the_host_takes_the_other_kinds_in_the_same_batch(reader, own):
    image = scene(35, 19)
    good = jpeg(image)
    ordinary = {
        "grey": jpeg(image.convert("L")),
        "RGB": jpeg(image, keep_rgb=True, subsampling=0),
        "1 x 1": jpeg(scene(1, 1)),
        "motion JPEG": without_codes(good),
        "trailer": good + b"trailer\xff",
        "a second picture": good + jpeg(scene(9, 9), restart_marker_blocks=1),
        "stray bytes": good[:-2] + b"\0\0" + END,
        "filling": jpeg(image, restart_marker_blocks=1).replace(b"\xff\xd1", b"\xff\xff\xd1")[:-2] + b"\xff" + END,
        "stray bytes in the header": good.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    }
    others = {
        "progressive": jpeg(image, progressive=True),
        "CMYK": jpeg(image.convert("CMYK")),
        "a comment after the scan": good[:-2] + segment(0xFE, b"text") + END,
        "PNG": saved(image, "PNG"),
        "WebP": saved(image, "WEBP"),
    }
    mixed = dict(sorted((ordinary | others).items()))
    assert reader.check(mixed) == dict.fromkeys(ordinary, own) | dict.fromkeys(others, "libjpeg")


@pytest.mark.gpu
def test_nvjpeg_gets_what_cameras_write():
    files = turned_files()
    others = {"grey": jpeg(scene(35, 19).convert("L")), "tiny": jpeg(scene(3, 3)), "stray": jpeg(scene(35, 19))}
    others["stray"] = others["stray"][:-2] + bytes(20) + END
    with Reader("cuda", "nvjpeg") as reader:
        decoders = reader.check(files | others, NVJPEG_LEVELS)
    assert decoders == dict.fromkeys(files, "nvjpeg") | dict.fromkeys(others, "libjpeg")


def test_lossless_jpeg_with_every_predictor():
    samples = np.asarray(scene(13, 20))
    files = {
        (predictor, count): lossless_jpeg(samples[..., :count], predictor, predictor % 3, (2, 20)[predictor % 2])
        for predictor in range(1, 8)
        for count in (1, 3)
    }
    with Reader("cpu") as reader:
        assert np.array_equal(reader.decode(files[3, 3])[0].pixels, samples)
        reader.check(files)


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def random_png(colour, depth, interlaced, transparent):
    """Any bytes are valid rows, of whichever filter."""
    random, (width, height) = np.random.default_rng(depth), (13, 9)
    bits = depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour]
    passes = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
    rows = b"".join(
        bytes([y % 5, *random.choice([0, 0, 0, 1, 77, 200], (len(range(left, width, across)) * bits + 7) // 8)])
        for left, top, across, down in (passes if interlaced else [(0, 0, 1, 1)])
        for y in range(top, height, down)
    )
    chunks = [chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced))]
    chunks += [chunk(b"gAMA", struct.pack(">I", 20000))]
    chunks += [chunk(b"PLTE", random.bytes(3 * min(1 << depth, 200)))] * (colour == 3)
    chunks += [chunk(b"tRNS", bytes(6 if colour == 2 else 2))] * (transparent and colour < 4)
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.filterwarnings("ignore:Palette images")
def test_every_kind_of_png():
    depths = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
    kinds = [(colour, depth, *flags) for colour in depths for depth in depths[colour] for flags in np.ndindex(2, 2)]
    animated = saved(scene(20, 12), "PNG", save_all=True, append_images=[scene(20, 12, 1)])
    with Reader("cpu") as reader:
        reader.check({kind: random_png(*kind) for kind in kinds} | {"animated": animated})


def test_every_kind_of_webp():
    opaque, sprite = scene(45, 31), Image.new("RGBA", (45, 31))
    veiled = Image.merge("RGBA", (*opaque.split(), noise(45, 31).convert("L").point(lambda level: level & 0xC0)))
    sprite.paste(scene(10, 9), (20, 12))
    files = {}
    for lossless in (False, True):
        for name, image in {"opaque": opaque, "veiled": veiled, "sprite": sprite}.items():
            files[name, lossless] = saved(image, "WEBP", lossless=lossless)
            frames = {"save_all": True, "append_images": [scene(45, 31, 1)]}
            files[name, lossless, "animated"] = saved(image, "WEBP", lossless=lossless, **frames)
    with Reader("cpu") as reader:
        reader.check(files)


def test_in_python_a_list_gives_each_file_its_own_place_and_outlives_later_calls(device):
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


def test_the_example_in_the_manual_compiles_and_runs(tmp_path):
    example = re.search(r"```c\n(.*?)```", (binding.ROOT / "docs/decoding.md").read_text(), re.DOTALL)[1]
    library = [f"-I{binding.ROOT}/include", f"-L{binding.BUILD}", f"-Wl,-rpath,{binding.BUILD}", "-lstoker"]
    command = ["cc", "-Wall", "-Werror", "-xc", "-", "-o", tmp_path / "example", *library]
    subprocess.run(command, input=example, text=True, check=True)
    assert subprocess.check_output([tmp_path / "example"], input=jpeg(scene(9, 7), exif=exif(6))) == b"7 x 9\n"


@pytest.mark.gpu
@pytest.mark.heavy
def test_the_benchmark_times_only_what_the_gpu_decodes(tmp_path):
    def bench(**options):
        (tmp_path / "a.jpg").write_bytes(jpeg(scene(64, 48), **options))
        command = [binding.BUILD / "programs/decoding", "--no-peer", tmp_path / "a.jpg"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert json.loads(bench().stdout)["batch"] == 256
    refused = bench(progressive=True)
    assert (refused.stdout, refused.stderr) == ("", "decoding: a file was decoded on the host\n")
