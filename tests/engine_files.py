"""Engine files as docs/engines.md lays them out, written without any of Stoker's code."""

import ctypes
import struct

MAGIC = b"\x89STOKER\n"
HEADER_BYTES = 32
BLOCK_BYTES = 1 << 20


def xxh3(data):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    function.restype, function.argtypes = ctypes.c_uint64, (ctypes.c_char_p, ctypes.c_size_t)
    return function(data, len(data))


def numbers(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def string(data):
    return numbers(len(data)) + data + bytes(-len(data) % 8)


def sealed(body):
    """The file with this body."""
    hashes = [xxh3(body[start : start + BLOCK_BYTES]) for start in range(0, len(body), BLOCK_BYTES)]
    return MAGIC + numbers(2, HEADER_BYTES + len(body), xxh3(numbers(*hashes))) + body


def body(model, *, precision=0, dims=None, scales=None, data=None, writer="0.0.0"):
    """All but the header and the derived part."""
    dims, scales, data = dims or {}, scales or {}, data or {}
    fields = [numbers(precision, len(dims))]
    fields += [string(name.encode()) + numbers(*bounds) for name, bounds in dims.items()]
    fields += [numbers(len(scales))]
    fields += [string(name.encode()) + struct.pack("<qqd", *parts) for name, parts in scales.items()]
    fields += [string(model), numbers(len(data))]
    fields += [string(location.encode()) + string(content) for location, content in data.items()]
    return b"".join([*fields, string(writer.encode())])
