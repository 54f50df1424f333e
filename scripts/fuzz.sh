#!/usr/bin/env bash
# fuzz.sh PYTHON [PARSER]... [-LIBFUZZER_FLAG=VALUE]... fuzzes parsers in turn, all by default, until the first finding.
source "$(dirname "$0")/common.sh"
python=$1
shift
build=$STOKER_BUILD-fuzz

parsers=() flags=()
for argument in "$@"; do
    if [[ $argument == -* ]]; then flags+=("$argument"); else parsers+=("$argument"); fi
done
((${#parsers[@]})) || mapfile -t parsers < <(basename -s .c tests/fuzz/fuzz_*.c | sed 's/^fuzz_//')

need clang-22 command -v clang-22
need libclang-rt-22-dev compgen -G '/usr/lib/llvm-22/lib/clang/22/lib/linux/libclang_rt.fuzzer-*.a'
install_missing
read -ra options <<<"${CMAKE_FLAGS:-}"
CC=clang-22 CXX=clang++-22 cmake -B "$build" --log-level=NOTICE -DSTOKER_SANITIZE=fuzz -DSTOKER_PYTHON=OFF "${options[@]}"
cmake --build "$build" --target "${parsers[@]/#/fuzz_}"

for parser in "${parsers[@]}"; do
    heading "$parser"
    corpus=$build/corpus/$parser
    PYTHONPATH=tests "$python" tests/fuzz/seeds.py "$parser" "$corpus"
    # Our own allocations may fail, so a file that asks for much memory is no finding. The parsers' messages are dropped.
    time "$build/fuzz/fuzz_$parser" -max_total_time=1200 -timeout=60 -malloc_limit_mb=-1 -close_fd_mask=2 \
        -artifact_prefix="$build/$parser-" "${flags[@]}" "$corpus"
done
