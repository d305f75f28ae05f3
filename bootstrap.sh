#!/usr/bin/env bash
# Sets up a fresh Debian or Ubuntu machine, then answers a prompt or runs the tests. Safe to repeat.
set -euo pipefail

usage() {
    cat >&2 <<EOF
usage: ./bootstrap.sh run [OPTION]... [PROMPT]     set up, pull the default model and answer
       ./bootstrap.sh check                        set up and run the tests
       ./bootstrap.sh packages [PACKAGE]...        only install what the tests need, and these
EOF
    exit 2
}

say() { echo "bootstrap: $*" >&2; }

# Each line: a package, then a command that succeeds if it or an equivalent is installed.
BUILD_NEEDS='
build-essential        command -v cc && command -v c++ && command -v make && test -e /usr/include/stdio.h
autoconf               command -v autoconf
automake               command -v automake
libtool                command -v libtoolize
pkg-config             command -v pkg-config
ca-certificates        test -s /etc/ssl/certs/ca-certificates.crt
libcurl4-openssl-dev   pkg-config --exists libcurl
libedit-dev            pkg-config --exists libedit
libevent-dev           pkg-config --exists libevent_core libevent_extra
libinih-dev            pkg-config --exists inih
libjson-c-dev          pkg-config --exists json-c
libmsgpack-dev         pkg-config --exists msgpack-c || pkg-config --exists msgpack
libncurses-dev         pkg-config --exists ncursesw
libpcre2-dev           pkg-config --exists libpcre2-8
libsqlite3-dev         pkg-config --exists sqlite3
libssl-dev             pkg-config --exists libcrypto
libsystemd-dev         pkg-config --exists libsystemd
libutf8proc-dev        pkg-config --exists libutf8proc
libxxhash-dev          pkg-config --exists libxxhash'
TEST_NEEDS='
bash-completion        test -e /usr/share/bash-completion/bash_completion
jq                     command -v jq
libcmocka-dev          pkg-config --exists cmocka
openssl                command -v openssl
python3-jsonschema     /usr/bin/python3 -c "import jsonschema"
python3-msgpack        /usr/bin/python3 -c "import msgpack"
python3-numpy          /usr/bin/python3 -c "import numpy"
python3-pyte           /usr/bin/python3 -c "import pyte"
python3-pytest         /usr/bin/python3 -c "import pytest"'
TEST_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct

# Looks in the cache first, so that a second run needs no network.
pull_if_missing() {
    HF_HUB_OFFLINE=1 "$top/build/kvctl" pull -q "$@" 2>/dev/null || "$top/build/kvctl" pull "$@"
}

install_missing() {
    local package probe missing=() as_root=()
    while read -r package probe; do
        eval "$probe" &>/dev/null || missing+=("$package")
    done <<<"$1"
    ((${#missing[@]})) || return 0

    ((EUID == 0)) || as_root=(sudo)
    if ! command -v apt-get >/dev/null || ! command -v "${as_root[0]:-true}" >/dev/null; then
        say "install these packages, or their equals, as root and try again: ${missing[*]}"
        exit 1
    fi
    say "installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq || say "some package lists could not be updated"
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        echo "$output" >&2
        say "this failed: $*"
        exit 1
    }
}

# To answer sooner, `run` compiles CUDA only for this machine's GPUs, if it has any.
flags_for_run() {
    local cards
    cards=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null) || cards=
    cards=$(tr -d . <<<"$cards" | sort -u | xargs)
    [[ $cards ]] && echo "CUDA_ARCHS=$cards" || echo --without-cuda
}

# Keeps the user's own configuration of build/. `check` replaces only one that `run` made.
build() {
    local folder=$top/build mark=$top/build/.configured-for-run
    [[ -e $top/configure ]] || quietly "$top/autogen.sh"
    mkdir -p "$folder"
    if [[ $command == run && ! -e $folder/Makefile ]]; then
        say "building in $folder"
        (cd "$folder" && quietly ../configure "$(flags_for_run)" && touch "$mark")
    elif [[ $command == check && (! -e $folder/Makefile || -e $mark) ]]; then
        say "building in $folder"
        (cd "$folder" && quietly ../configure && rm -f "$mark")
    elif [[ $command == check ]] && grep -qF '"CAN_TEST_TRUE"]="#"' "$folder/config.status"; then
        (cd "$folder" && quietly ./config.status --recheck)
    fi
    quietly make -C "$folder" -j "$(nproc)"
}

top=$(cd "$(dirname "$0")" && pwd)
command=${1-}
case $command:$# in
run:*) needs=$BUILD_NEEDS ;;
check:1) needs=$BUILD_NEEDS$TEST_NEEDS ;;
packages:*)
    needs=$BUILD_NEEDS$TEST_NEEDS
    for package in "${@:2}"; do
        needs+=$'\n'"$package dpkg-query -W -f '\${Status}' $package | grep 'ok installed'"
    done
    ;;
*) usage ;;
esac

# Set-up must leave stdin and stdout alone: they carry the prompt and the answer.
install_missing "$needs" </dev/null >&2
[[ $command != packages ]] || exit 0

# Under sudo, the build and the model should still belong to whoever owns the source.
if ((EUID == 0)) && [[ ${SUDO_USER:-root} != root && $(stat -c %U "$top") == "$SUDO_USER" ]]; then
    exec runuser -u "$SUDO_USER" -- "$top/bootstrap.sh" "$@"
fi
build </dev/null >&2

if [[ $command == run ]]; then
    pull_if_missing </dev/null >/dev/null
    exec "$top/build/kvctl" gen "${@:2}"
fi
pull_if_missing "$TEST_MODEL" >/dev/null || say "the tests of a real model will be skipped"
say "building the tests"
quietly make -C "$top/build" -j "$(nproc)" check TESTS=
exec make -s --no-print-directory -C "$top/build" -j "$(nproc)" check
