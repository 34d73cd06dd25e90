#!/usr/bin/env bash
# Makes a Debian tree with ROCm 7 in it, from the machine's own Debian mirror. Does nothing for a part already there.
# It needs root and mmdebstrap. Enter the tree with in-tree.sh.
#
#   rocm7.sh DEST [releases]
#
# The tree has 3.7 GB: hipcc 7.2 over clang 22, the HIP 7.2 runtime with hipBLAS and rocBLAS, clang 23 and 24, current
# CMake, ninja and caches, recc, and the emulated GPU in /opt/fake-gpu. `releases` adds 9 GB: hipBLASLt, hipSPARSELt,
# rocFFT, and Debian's llama.cpp with the ROCm 6.4 that it is built for.
set -euo pipefail
dest=$(realpath -m "${1:?usage: rocm7.sh DEST [releases]}")
here=$(dirname "$(realpath "$0")")

apt() {
    DEBIAN_FRONTEND=noninteractive chroot "$dest" apt-get -qq -y --no-install-recommends -o Dpkg::Use-Pty=0 \
        -o Dpkg::Options::=--force-unsafe-io "$@" >/dev/null
}

# Runs the function NAME, unless it has run to its end with the same text and the same FILEs.
once() { # NAME FILE...
    local stamp=$dest/.$1 want
    want=$({ declare -f "$1"; cat /dev/null "${@:2}"; } | sha256sum)
    [[ -f $stamp && $(<"$stamp") == "$want" ]] && return
    echo "setup: the ROCm 7 tree: $1" >&2
    "$1"
    echo "$want" >"$stamp"
}

compilers() {
    apt update
    apt install ca-certificates cmake ninja-build make ccache sccache g++ python3 mount libdrm-dev \
        {clang,lld,clang-tools,llvm}-23 libclang-rt-23-dev llvm-22
    apt -t experimental install hipcc libamdhip64-dev {clang,lld,clang-tools,llvm}-24 libclang-rt-24-dev
    apt clean
    # clang 23 and 24 look for the runtime here, and Debian keeps it one folder down.
    ln -sfn x86_64-linux-gnu/libamdhip64.so "$dest/usr/lib/libamdhip64.so"
}

emulator() {
    # shellcheck disable=SC2016 # expanded inside the tree
    (cd "$here/fake-gpu" && "$here/in-tree.sh" "$dest" bash -euc '
        to=/opt/fake-gpu
        mkdir -p $to/nodes/{two/{0,1},three/{0,1,2}}
        cc -O1 -shared -fPIC {fake-gpu,run-kernel}.c -o $to/fake-gpu.so -DNODES=\"$to/nodes\" \
            -I/usr/include/libdrm -lamd_comgr -ldl -lpthread
        cc -O1 -rdynamic load-all.c -o $to/load-all -lamdhip64 -ldl')
}

# llama.cpp cannot be configured without these.
blas() {
    apt update
    apt -t experimental install lib{hipblas,rocblas}-dev
    apt clean
}

# recc, and buildbox-casd as its server.
remote() {
    apt update
    apt install buildbox distcc
    apt clean
}

releases() {
    apt update
    apt -t experimental install lib{hipblaslt,rocfft}-dev libhipsparselt0
    apt install llama.cpp-tools libggml0-backend-hip
    apt clean
}

if [[ ! -d $dest ]]; then
    # shellcheck disable=SC2016 # apt's own placeholder
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
    rm -rf --one-file-system "$dest.part"
    # The tree's apt treats the dates of the mirror's index as this machine's apt does.
    mmdebstrap --quiet --variant=apt --aptopt="$(apt-config dump Acquire::Check-Valid-Until)" \
        sid "$dest.part" "deb $mirror sid main" "deb $mirror experimental main"
    mv "$dest.part" "$dest"
fi
once compilers
once emulator "$here"/fake-gpu/*.c
once blas
once remote
if [[ ${2:-} == releases ]]; then once releases; fi
