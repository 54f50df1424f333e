#!/usr/bin/env bash
# Installs the system packages that the build lacks. When none is missing it needs neither root nor a network.
source "$(dirname "$0")/common.sh"

wanted=$(grep -oP 'cmake_minimum_required\(VERSION \K[0-9.]+' CMakeLists.txt)
found=$(cmake --version 2>/dev/null | grep -oP '^cmake version \K[0-9.]+') || true
printf '%s\n' "$wanted" "$found" | sort --check=quiet --version-sort ||
    die "Stoker needs CMake $wanted or newer, and found ${found:-none}. One way to get it: pipx install cmake"

need ninja-build command -v ninja
need pkgconf command -v pkg-config
need python3-pip python3 -m pip --version # downloads NVIDIA's wheels
need python3-dev python3 -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
need g++ command -v "${CXX:-c++}"         # the emulator compiles kernels with it
need libjpeg-dev pkg-config libjpeg
need libpng-dev pkg-config libpng
need libwebp-dev pkg-config libwebp libwebpdemux
need libjansson-dev pkg-config jansson
need libzip-dev pkg-config libzip
need libmicrohttpd-dev pkg-config libmicrohttpd
need libnghttp2-dev pkg-config libnghttp2
need libgnutls28-dev pkg-config gnutls
need zlib1g-dev pkg-config zlib
need libxxhash-dev pkg-config libxxhash
need libstb-dev pkg-config stb
need fonts-dejavu-core test -f /usr/share/fonts/truetype/dejavu/DejaVuSans.ttf
need libcmocka-dev pkg-config cmocka
need libopenblas-dev pkg-config openblas
install_missing
