#!/bin/sh
# Unpacks Debian's arm64 Python with numpy and onnxruntime into a directory, for qemu-aarch64 -L DIRECTORY.
# Needs Debian's apt and a Python with pip (set PYTHON to choose it), but not root.
set -eu
mkdir -p "${1:?usage: arm_root.sh DIRECTORY}"
root=$(cd "$1" && pwd)
mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial" "$root/proc"
touch "$root/apt/status"

arm_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::Cache="$root/apt" \
        -o Dir::State::Lists="$root/apt/lists" -o Dir::State::status="$root/apt/status" "$@"
}
arm_apt update
arm_apt install --yes --download-only --no-install-recommends python3 libstdc++6
for package in "$root"/apt/archives/*.deb; do dpkg -x "$package" "$root"; done
# Newer Debians keep everything under /usr.
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"

version=$(readlink "$root/usr/bin/python3")
"${PYTHON:-python3}" -m pip install --quiet --no-compile --no-deps --only-binary :all: \
    --python-version "${version#python}" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    --target "$root/usr/lib/python3/dist-packages" numpy onnxruntime

# ONNX Runtime crashes on import if it reads an x86 /proc/cpuinfo. This is a Cortex-A72's.
for core in $(seq 0 $(($(getconf _NPROCESSORS_CONF) - 1))); do
    printf 'processor\t: %s\nFeatures\t: fp asimd evtstrm crc32 cpuid\nCPU implementer\t: 0x41\n' "$core"
    printf 'CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd08\nCPU revision\t: 3\n\n'
done >"$root/proc/cpuinfo"
