# shellcheck shell=bash
# Sourced by the other scripts, which it moves to the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
STOKER_BUILD=${STOKER_BUILD:-$PWD/build}

die() {
    echo "error: $*" >&2
    exit 1
}

heading() { printf '\n== %s\n' "$*"; }

# need PACKAGE PROBE... notes that the apt package is missing if the probe fails. Probing for the thing itself, and not
# asking dpkg, lets a copy from anywhere else count.
missing=()
need() { "${@:2}" &>/dev/null || missing+=("$1"); }

install_missing() {
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null || die "install what Debian calls ${missing[*]}, and try again"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "run this as root, and try again: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    echo "Installing ${missing[*]}"
    # One unreachable source fails the update, though the others may serve every package.
    "${apt[@]}" update || true
    "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null
    missing=()
}
