#!/usr/bin/env bash
# Install whichever system packages are missing, on Debian or Ubuntu.
#
#   scripts/install-tools.sh [--strict] GROUP...
#
#   host     Python with venv, make, CMake, and the C and C++ compilers
#   arm      the Arm cross compiler, its C library, and QEMU
#   clang    Clang 19, whose Helium code is shorter than GCC's
#   llvm     llvm-mca, for the benchmark of the Cortex-M7
#   browser  Chromium and its driver, which test the page of `tvmc inspect --html`
#
# Only `host` is essential: failing to install another group is an error only with --strict.
set -euo pipefail

have() { command -v "$1" >/dev/null; }

missing_packages() {
    case $1 in
    host)
        python3 -c 'import ensurepip, venv' 2>/dev/null || echo python3-venv
        have make || echo make
        have cc || echo gcc
        have c++ || echo g++
        have cmake || echo cmake
        ;;
    arm)
        have arm-none-eabi-gcc || echo gcc-arm-none-eabi
        # GCC answers with a full path only for a library that it can find.
        [[ $(arm-none-eabi-gcc -print-file-name=libc.a 2>/dev/null) == /* ]] ||
            echo libnewlib-arm-none-eabi
        have qemu-system-arm || echo qemu-system-arm
        ;;
    clang)
        have clang-19 || echo clang-19
        ;;
    llvm)
        have llvm-mca-19 || have llvm-mca || echo llvm-19
        ;;
    browser)
        have chromium || echo chromium
        have chromedriver || echo chromium-driver
        ;;
    *)
        echo "error: unknown group '$1'; choose from host, arm, clang, llvm and browser" >&2
        exit 2
        ;;
    esac
}

apt_get() {
    # A new machine's automatic updates may hold the lock for its first minutes.
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@")
    if ((EUID == 0)); then "${command[@]}"; else sudo "${command[@]}"; fi
}

install_packages() {
    have apt-get && { ((EUID == 0)) || have sudo; } || return 1
    echo "Installing $*"
    # One unreachable source fails the update, yet the others may have all that is needed.
    apt_get update || true
    # The recommended packages include a C++ library for Arm that takes gigabytes.
    apt_get install -y --no-install-recommends "$@" >/dev/null
}

strict=false
if [[ ${1-} == --strict ]]; then
    strict=true
    shift
fi

for group; do
    missing=$(missing_packages "$group")
    [[ -n $missing ]] || continue
    mapfile -t packages <<<"$missing"
    install_packages "${packages[@]}" && continue
    advice="could not install ${packages[*]}. As root, run: apt-get install ${packages[*]}"
    if $strict || [[ $group == host ]]; then
        echo "error: $advice" >&2
        exit 1
    fi
    echo "warning: $advice" >&2
done
