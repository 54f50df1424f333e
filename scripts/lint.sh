#!/usr/bin/env bash
# lint.sh PYTHON checks the layout, the C, the Python and the public interface. It runs every check before it fails.
source "$(dirname "$0")/common.sh"
python=$1

need clang-format-22 command -v clang-format-22
need clang-tidy-22 command -v clang-tidy-22
need shellcheck command -v shellcheck
install_missing

failed=()
check() {
    heading "$1"
    "${@:2}" || failed+=("$1")
}

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }
format() { files '*.c' '*.h' '*.cpp' '*.cuh' | xargs -0 clang-format-22 --dry-run -Werror; }
# The TensorRT module can be checked only where the build has found TensorRT's headers.
without=()
grep --quiet src/tensorrt/ "$STOKER_BUILD/compile_commands.json" || without=(':!src/tensorrt')
tidy() { files '*.c' '*.cpp' "${without[@]}" | xargs -0 -n 4 -P "$(nproc)" clang-tidy-22 -p "$STOKER_BUILD" --quiet; }
header() { "$@" -Wall -Wextra -Wpedantic -Werror -Iinclude -fsyntax-only - <<<'#include <stoker.h>'; }

check clang-format format
check "ruff check" "$python" -m ruff check
check "ruff format" "$python" -m ruff format --check
check shellcheck shellcheck --external-sources --source-path=SCRIPTDIR .ci/run scripts/*.sh
check "stoker.h as C99" header "${CC:-cc}" -x c -std=c99
check "stoker.h as C++11" header "${CXX:-c++}" -x c++ -std=c++11
check mypy "$python" -m mypy
check clang-tidy tidy

((${#failed[@]} == 0)) || die "these checks failed:$(printf ' [%s]' "${failed[@]}")"
