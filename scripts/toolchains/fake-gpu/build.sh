#!/usr/bin/env bash
# Builds the emulated GPU against a root made by rocm-root.sh. Does nothing if DEST is up to date.
#
#   build.sh ROCM_ROOT DEST
#
#   DEST/fake-gpu.so    the GPU, as a library to preload: see fake-gpu.c
#   DEST/load-all       has the runtime load the kernels of a library: see load-all.c
#
# Needs cc and Debian's linux-libc-dev.
set -euo pipefail
root=$(realpath "${1:?usage: build.sh ROCM_ROOT DEST}")
dest=$(realpath -m "${2:?usage: build.sh ROCM_ROOT DEST}")
here=$(dirname "$(realpath "$0")")

stamp=$dest/.fake-gpu
want="$(cat "$here"/* "$root/.rocm-root" | sha256sum) $dest" # both paths are compiled in
[[ -f $stamp && $(<"$stamp") == "$want" ]] && exit 0
rm -f "$stamp"

# Stand-ins for the folder in sysfs that has an entry for the CPU and for each GPU.
mkdir -p "$dest"/nodes/{two/{0,1},three/{0,1,2}}
ln -sfn "$root/include/libdrm" "$dest/drm" # Debian's kfd_ioctl.h includes <drm/drm.h>
cc -O1 -g -Wall -shared -fPIC "$here"/{fake-gpu,run-kernel}.c -o "$dest/fake-gpu.so" -DNODES="\"$dest/nodes\"" \
    -idirafter "$root/include" -idirafter "$root/include/libdrm" -idirafter "$dest" \
    -L"$root/lib" -Wl,--disable-new-dtags,-rpath,"$root/lib" -lamd_comgr -ldl -lpthread
cc -O1 -Wall -rdynamic "$here/load-all.c" -o "$dest/load-all" -idirafter "$root/include" \
    -L"$root/lib" -Wl,--disable-new-dtags,-rpath,"$root/lib:$root/lib/stand-ins" -lamdhip64 -ldl

echo "$want" >"$stamp"
