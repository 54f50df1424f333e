"""The reader of stoker.h through ctypes, and files for it to read."""

import ctypes
import io
import struct
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

import binding
from vision import RawPicture, jpeg, pillow_pixels, scene

DECODERS = ("auto", "libjpeg", "nvjpeg", "stoker")
END = b"\xff\xd9"
GOOD = jpeg(scene(64, 48))
# nvJPEG's inverse DCT may round a sample the other way, and the colour conversion adds that of luma and chroma up.
NVJPEG_LEVELS = 0 if binding.EMULATED else 3


class RawDecoded(ctypes.Structure):
    _fields_ = (
        ("status", c_int),
        ("error", c_char_p),
        *((name, c_int) for name in ("decoder", "memory", "width", "height")),
        ("pixels", c_void_p),
    )


class Decoded(NamedTuple):
    error: str | None
    decoder: str | None = None
    pixels: np.ndarray | None = None


class Album(binding.Handle):
    destroy = "stoker_album_destroy"

    def __init__(self, reader, files):
        library = binding.library()
        exact = [np.frombuffer(data, np.uint8).copy() for data in files]  # so that a sanitizer sees a read past one
        raw = (RawPicture * len(files))(*((array.ctypes.data, array.size) for array in exact))
        self.handle = c_void_p()
        binding.check(library.stoker_reader_decode(reader.handle, raw, c_size_t(len(files)), byref(self.handle)))
        library.stoker_album_pictures.restype = POINTER(RawDecoded)
        self.pictures = library.stoker_album_pictures(self.handle)[: len(files)]

    def __getitem__(self, index):
        picture = self.pictures[index]
        if picture.status:
            return Decoded(picture.error.decode())
        pixels = np.empty((picture.height, picture.width, 3), np.uint8)
        binding.check(binding.library().stoker_album_copy(self.handle, c_size_t(index), c_void_p(pixels.ctypes.data)))
        return Decoded(None, DECODERS[picture.decoder], pixels)


class Reader(binding.Handle):
    destroy = "stoker_reader_destroy"

    def __init__(self, device, decoder="auto", threads=3, **allocator):
        options = binding.Options(ctypes.sizeof(binding.Options), device.encode(), threads=threads, **allocator)
        self.handle = c_void_p()
        binding.check(
            binding.library().stoker_reader_create(byref(options), DECODERS.index(decoder), byref(self.handle))
        )

    def decode(self, *files):
        with Album(self, files) as album:
            return list(album)

    def check(self, files, levels=0):
        """Decodes a dict of files in one call, compares them with Pillow's pixels, and gives the decoder of each."""
        results = dict(zip(files, self.decode(*files.values()), strict=True))
        for name, result in results.items():
            assert result.error is None, name
            wanted = pillow_pixels(files[name])
            assert result.pixels.shape == wanted.shape, name
            assert np.abs(np.int16(result.pixels) - wanted).max() <= levels, (name, result.decoder)
        return {name: result.decoder for name, result in results.items()}


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif(orientation, order="<"):
    magic = b"II" if order == "<" else b"MM"
    return b"Exif\0\0" + magic + struct.pack(f"{order}HIHHHIHHI", 42, 8, 1, 0x112, 3, 1, orientation, 0, 0)


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def scan_start(data):
    header = data.index(b"\xff\xda")
    return header + 2 + data[header + 3]


def random_jpeg(seed, longest):
    """Of random size, content, quality, subsampling, restart interval, codes and orientation."""
    random = np.random.default_rng(seed)
    width, height = (int(longest ** random.uniform(0.05, 1) ** 0.4) - int(random.integers(2)) for _ in range(2))
    image = scene(width, height, seed)
    if random.random() < 0.5:
        image = image.resize((3, 3)).resize(image.size, Image.BICUBIC)
    options = {
        cv2.IMWRITE_JPEG_QUALITY: random.integers(1, 101),
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: random.choice([0x111111, 0x211111, 0x121111, 0x221111, 0x221111, 0x411111]),
        cv2.IMWRITE_JPEG_RST_INTERVAL: random.choice([0, 0, 1, random.integers(2, 9), random.integers(9, 200)]),
        cv2.IMWRITE_JPEG_OPTIMIZE: random.integers(2),
    }
    pixels = np.asarray(image.convert("L") if random.random() < 0.1 else image)
    data = cv2.imencode(".jpg", pixels, [int(number) for pair in options.items() for number in pair])[1].tobytes()
    return data[:2] + segment(0xE1, exif(random.choice([1, random.integers(1, 9)]))) + data[2:]


def without_codes(data):
    """As the frames of motion JPEG are."""
    return data[: data.index(b"\xff\xc4")] + data[data.index(b"\xff\xda") :]


def damaged_copies(count, seed, **options):
    """Most have one changed byte in the scan; others lose or repeat a run of it, or have a changed header."""
    random = np.random.default_rng(seed)
    good = jpeg(scene(72, 56), quality=60, **options)
    for i in range(count):
        at = int(random.integers(2 if i % 5 == 0 else scan_start(good), len(good)))
        other = int(random.integers(at - 20, at + 20))
        yield good[:at] + (good[other:] if i % 5 == 1 else bytes([random.integers(256)]) + good[at + 1 :])


def lossless_jpeg(samples, predictor, shift, restart_rows):
    """`samples` is [rows, columns, components]. Each size of a difference has a word of four bits."""
    height, width, count = samples.shape
    body = b""
    for i, top in enumerate(range(0, height, restart_rows)):
        values = np.int32(samples[top : top + restart_rows] >> shift)
        a, b, c = (np.roll(values, by, (0, 1)) for by in ((0, 1), (1, 0), (1, 1)))
        guess = [a, b, c, a + b - c, a + ((b - c) >> 1), b + ((a - c) >> 1), (a + b) >> 1][predictor - 1].copy()
        guess[0], guess[:, 0] = a[0], b[:, 0]
        guess[0, 0] = 128 >> shift
        bits = ""
        for difference in (values - guess).ravel().tolist():
            size = difference.bit_length()
            bits += f"{size << size | (difference - (difference < 0)) % (1 << size):0{4 + size}b}"
        bits += "1" * (-len(bits) % 8)
        body += bytes([0xFF, 0xD0 + (i - 1) % 8] if i else []) + int(bits, 2).to_bytes(len(bits) // 8).replace(
            b"\xff", b"\xff\0"
        )
    names = range(1, count + 1)
    header = [
        segment(0xC3, struct.pack(">BHHB", 8, height, width, count) + b"".join(bytes([n, 0x11, 0]) for n in names)),
        segment(0xC4, bytes([0, 0, 0, 0, 11, *[0] * 12, *range(11)])),
        segment(0xDD, struct.pack(">H", restart_rows * width)),
        segment(0xDA, bytes([count]) + b"".join(bytes([n, 0]) for n in names) + bytes([predictor, 0, shift])),
    ]
    return b"\xff\xd8" + b"".join(header) + body + END


def turned_files(size=(37, 21)):
    return {
        (orientation, order, subsampling): jpeg(scene(*size), exif=exif(orientation, order), subsampling=subsampling)
        for orientation in range(1, 9)
        for order, subsampling in zip("<><", ("4:2:0", "4:2:2", "4:4:4"), strict=True)
    }


def claiming(width, height, data=GOOD, marker=b"\xff\xc0"):
    frame = data.index(marker)
    return data[: frame + 5] + struct.pack(">HH", height, width) + data[frame + 9 :]


def too_large():
    png, webp = saved(scene(8, 8), "PNG"), saved(scene(8, 8), "WEBP", save_all=True, append_images=[scene(8, 8, 1)])
    side = (30000).to_bytes(3, "little")
    return [
        claiming(60000, 60000),
        png[:16] + struct.pack(">II", 1 << 30, 1 << 30) + png[24:],
        webp[:24] + side * 2 + webp[30:],
    ]


def bad_files():
    cut = GOOD[: scan_start(GOOD) + 300]
    progressive, png, webp = (
        saved(scene(64, 48), kind, progressive=True, lossless=True) for kind in ("JPEG", "PNG", "WEBP")
    )
    return [
        (b"", "the file is empty"),
        (b"<html>Not Found</html>", "not a JPEG, PNG or WebP"),
        *((saved(scene(8, 8), kind), f"a {kind} file") for kind in ("GIF", "BMP", "TIFF")),
        *((data, "JPEG data ends early") for data in (GOOD[:100], cut, cut + END, progressive[:900], claiming(64, 99))),
        (png[:900], "PNG data ends early"),
        (png[:900] + bytes(9) + png[909:], "PNG data is damaged"),
        (webp[:900], "WebP data ends early"),
        (webp[:26] + bytes(9) + webp[35:], "WebP data is damaged"),
        *((data, "above the limit") for data in too_large()),
    ]
