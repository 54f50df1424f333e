#!/usr/bin/env bash
# demo.sh PYTHON classifies two photos with a trained ResNet-50. What it downloads is kept in .deps/demo.
source "$(dirname "$0")/common.sh"
python=$1
demo=.deps/demo

if [[ ! -f $demo/resnet50.onnx ]]; then
    echo "Downloading microsoft/resnet-50 (102 MB, Apache-2.0) and scikit-image's photos (14 MB)"
    "$python" -m pip download --quiet --no-deps --only-binary=:all: --group photos --dest "$demo"
    "$python" scripts/demo_files.py "$demo"
fi

command=("$(realpath --relative-base=. "$STOKER_BUILD")/stoker" classify "$demo/resnet50.onnx" "$demo/photos"
    --labels "$demo/labels.txt" --top 3)
printf '\n$ %s\n' "${command[*]}"
"${command[@]}"
