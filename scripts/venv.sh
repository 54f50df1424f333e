#!/usr/bin/env bash
# venv.sh GROUP installs one of pyproject.toml's dependency groups into .venv, which it makes if need be.
source "$(dirname "$0")/common.sh"

if [[ ! -x .venv/bin/pip ]]; then
    need python3-venv python3 -c 'import ensurepip'
    install_missing
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        die "the tests and the demo need Python 3.11 or newer, and python3 is $(python3 --version)"
    python3 -m venv .venv
fi
echo "Installing the Python packages of the group '$1' into .venv"
.venv/bin/python -m pip install --quiet 'pip>=25.1' # the first with --group
.venv/bin/python -m pip install --quiet --no-compile --group "$1"
