# A ROCm build of llama.cpp in which each machine compiles one architecture, and a last one assembles them all from
# ccache's remote storage. Copy it to .github/workflows/ in a llama.cpp checkout, and add hipcc-guard as a submodule at
# .github/actions/hipcc-guard.
#
# Set the repository variable ROCM_URL to the address of a ROCm tarball that covers every architecture, and the secret
# CCACHE_REMOTE_STORAGE to the storage, such as redis://USER:PASSWORD@HOST.
name: farm

on:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  ROCM_URL: ${{ vars.ROCM_URL }}
  CCACHE_BASEDIR: ${{ github.workspace }}
  # Both jobs must configure alike but for GPU_TARGETS, or they share nothing. ggml turns ccache on by itself.
  OPTIONS: >-
    -G Ninja -DHIPCC_GUARD_SPLIT=ON -DCMAKE_BUILD_TYPE=Release -DGGML_HIP=ON -DGGML_NATIVE=OFF -DLLAMA_OPENSSL=OFF

jobs:
  compile:
    strategy:
      fail-fast: false
      matrix:
        arch: [gfx1030, gfx1100, gfx1151, gfx1201]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true

      - id: guard
        uses: ./.github/actions/hipcc-guard

      - name: Fetch ccache and ROCm
        run: |
          sudo apt-get update
          sudo apt-get install --yes ccache
          mkdir rocm
          curl --fail --silent --show-error --location "$ROCM_URL" | tar -xz -C rocm

      - name: Compile one architecture into the cache
        env:
          ARCHS: ${{ matrix.arch }}
          CCACHE_REMOTE_STORAGE: ${{ secrets.CCACHE_REMOTE_STORAGE }}
          CMAKE_DIR: ${{ steps.guard.outputs.cmake-dir }}
        run: |
          read -ra options <<<"$OPTIONS"
          cmake -B build "${options[@]}" --toolchain "$CMAKE_DIR/toolchain-files/ggml-hip-linux.cmake" \
            -DROCM_PATH="$GITHUB_WORKSPACE/rocm" -DGPU_TARGETS="$ARCHS"
          cmake --build build --target ggml-hip

  assemble:
    needs: compile
    runs-on: ubuntu-24.04
    env:
      # An architecture that the matrix lacks, or that the storage has dropped, is compiled here.
      ARCHS: gfx1030;gfx1100;gfx1151;gfx1201
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true

      - id: guard
        uses: ./.github/actions/hipcc-guard

      - name: Fetch ccache and ROCm
        run: |
          sudo apt-get update
          sudo apt-get install --yes ccache
          mkdir rocm
          curl --fail --silent --show-error --location "$ROCM_URL" | tar -xz -C rocm

      - name: Assemble every architecture from the cache
        env:
          CCACHE_REMOTE_STORAGE: ${{ secrets.CCACHE_REMOTE_STORAGE }}
          CMAKE_DIR: ${{ steps.guard.outputs.cmake-dir }}
        run: |
          read -ra options <<<"$OPTIONS"
          cmake -B build "${options[@]}" --toolchain "$CMAKE_DIR/toolchain-files/ggml-hip-linux.cmake" \
            -DROCM_PATH="$GITHUB_WORKSPACE/rocm" -DGPU_TARGETS="$ARCHS"
          cmake --build build --target ggml-hip
          ccache --show-stats

      - uses: ./.github/actions/hipcc-guard
        with:
          paths: build/bin
          require-arch: ${{ env.ARCHS }}

      - uses: actions/upload-artifact@v4
        with:
          name: ggml-hip
          path: build/bin
