# hipcc-guard run -- meson setup build
# hipcc-guard run -- meson compile -C build
project('scale')

# Meson remembers the path that it finds, so the build folder stays guarded.
hipcxx = find_program('amdclang++', 'clang++-22', 'clang++')

custom_target(
  input: '../../kernels/scale.hip',
  output: 'scale.hsaco',
  depfile: 'scale.d',
  command: [
    hipcxx, '-O3', '-nogpuinc', '-nogpulib', '--offload-arch=gfx90a,gfx1100', '--cuda-device-only',
    '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@',
  ],
  build_by_default: true,
)
