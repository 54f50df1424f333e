"""The shared library can live in one process with any other copy of CUDA or of the C++ runtime."""

import re
import subprocess

import binding

LIBRARY = binding.BUILD / "libstoker.so"


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_it_exports_what_the_header_declares_and_nothing_else():
    declared = re.findall(r"^STOKER_API [^(;]*\b(stoker_\w+)\(", (binding.ROOT / "include/stoker.h").read_text(), re.M)
    exported = output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", LIBRARY).split()
    assert sorted(exported) == sorted(declared)


def test_it_loads_without_cuda_or_the_cpp_runtime():
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", output_of("readelf", "--dynamic", LIBRARY))
    assert "libc.so.6" in needed
    assert not [name for name in needed if name.startswith(("libcu", "libnv", "libstdc++"))]


def test_nothing_is_loaded_from_the_current_folder():
    for file in (LIBRARY, binding.BUILD / "stoker"):
        (path,) = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", output_of("readelf", "--dynamic", file))
        assert all(entry.startswith(("$ORIGIN", "/")) for entry in path.split(":"))


def test_j4_no_symbol_is_gnu_unique():
    assert "UNIQUE" not in output_of("readelf", "--wide", "--syms", LIBRARY)
