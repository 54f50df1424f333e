# `stoker serve` as an image. From the project's root: docker build --file deploy/Dockerfile --tag stoker:0.1.0 .
# Debian drops a version from its mirrors when it fixes it, so none is pinned.
# hadolint global ignore=DL3008
FROM gcc:16-trixie AS build

RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-pip \
    && python3 -m pip install --no-cache-dir --break-system-packages 'cmake==4.4.*'

WORKDIR /source
COPY Makefile CMakeLists.txt LICENSE ./
COPY cmake cmake
COPY scripts scripts
COPY include include
COPY src src
# This installs the libraries that the build needs, and takes NVRTC and nvJPEG from NVIDIA's wheels.
RUN make install PREFIX=/opt/stoker CMAKE_FLAGS="-DSTOKER_TESTS=OFF -DSTOKER_PYTHON=OFF" \
    && strip /opt/stoker/bin/stoker /opt/stoker/lib/libstoker.so \
    && cp LICENSE /opt/stoker

FROM debian:trixie-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgnutls30t64 libjansson4 libjpeg62-turbo libmicrohttpd12t64 \
        libnghttp2-14 libopenblas0-pthread libpng16-16t64 libwebp7 libwebpdemux2 libzip5 \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner=1000 --group=1000 /var/cache/stoker \
    && mkdir /models
COPY --from=build /opt/stoker /opt/stoker

# NVIDIA's container runtime brings the driver.
ENV PATH=/opt/stoker/bin:$PATH STOKER_CACHE_DIR=/var/cache/stoker NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
EXPOSE 8000 8001
ENTRYPOINT ["stoker"]
# On this address it refuses to start without STOKER_TOKEN.
CMD ["serve", "/models", "--host", "0.0.0.0"]
