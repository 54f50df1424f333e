#!/usr/bin/env bash
# test.sh PYTHON [PYTEST-ARGUMENT]... runs the C tests and then pytest, on the emulator if there is no GPU.
source "$(dirname "$0")/common.sh"
python=$1
shift

# For the server's tests. Ubuntu has no such Chromium, so the page is not tested there.
if [[ $python == .venv/* ]]; then
    need curl command -v curl
    need openssl command -v openssl
    if apt-cache show chromium-headless-shell &>/dev/null; then
        need chromium-headless-shell command -v chromium-headless-shell
    fi
    install_missing
fi

if [[ -z ${STOKER_EMULATE:-} && -d $STOKER_BUILD/emulator ]] && ! nvidia-smi --list-gpus &>/dev/null; then
    export STOKER_EMULATE=1
fi

warn_if_emulated() {
    [[ ${STOKER_EMULATE:-} == 1 ]] || return 0
    cat <<'END'

********************************************************************************
NO GPU WAS USED. The tests marked `gpu` run only on the emulator, which says
nothing of speed, register limits or the real driver. Those also marked `heavy`
are SKIPPED. Run `make test` on a GPU before you trust a change to GPU code.
********************************************************************************
END
}
trap warn_if_emulated EXIT

preload=()
if grep -qiE '^STOKER_SANITIZE:STRING=(ON|1|TRUE|YES)$' "$STOKER_BUILD/CMakeCache.txt"; then
    # A finding must not pass for the command's own status 1. CUDA maps memory in the shadow gap.
    export ASAN_OPTIONS=exitcode=99:allocator_may_return_null=1:protect_shadow_gap=0
    export UBSAN_OPTIONS=exitcode=99:print_stacktrace=1
    # Python can load the library only with the runtime already in place, and the runtime needs libstdc++ by then to
    # pass on the exceptions of Python's extensions. Python never frees everything, so leak checking is off under it,
    # and sanitizer/NAME.options turns it on again in the child process called NAME.
    libraries=$(ldd "$STOKER_BUILD/libstoker.so" | awk '/libasan|libstdc\+\+/ { printf "%s ", $3 }')
    preload=("LD_PRELOAD=$libraries"
        "ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0:include_if_exists='$PWD/scripts/sanitizer/%b.options'")
fi

heading "C tests"
ctest --test-dir "$STOKER_BUILD" --output-on-failure --no-tests=error --parallel "$(nproc)"
heading "Python tests"
env "${preload[@]}" "$python" -m pytest --numprocesses=auto --maxprocesses=8 "$@"
