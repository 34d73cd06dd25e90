# A nightly ROCm build of llama.cpp. Copy it to .github/workflows/ in a llama.cpp checkout, and add
# hipcc-guard as a submodule at .github/actions/hipcc-guard.
#
# Set the repository variable ROCM_URL to a ROCm tarball's address, with PLATFORM and FAMILY in
# place of those parts of its name.
name: nightly

on:
  schedule:
    - cron: "0 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        platform:
          - { name: linux, runner: ubuntu-22.04, suffix: "" }
          - { name: windows, runner: windows-2022, suffix: .exe }
        gpu:
          - { family: gfx110X, archs: gfx1100;gfx1101;gfx1102 }
          - { family: gfx1151, archs: gfx1151 }
          - { family: gfx120X, archs: gfx1200;gfx1201 }
    runs-on: ${{ matrix.platform.runner }}
    env:
      PLATFORM: ${{ matrix.platform.name }}
      SUFFIX: ${{ matrix.platform.suffix }}
      FAMILY: ${{ matrix.gpu.family }}
      ARCHS: ${{ matrix.gpu.archs }}
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true

      - id: guard
        uses: ./.github/actions/hipcc-guard

      - name: Fetch ROCm
        env:
          ROCM_URL: ${{ vars.ROCM_URL }}
        run: |
          url=${ROCM_URL//PLATFORM/$PLATFORM}
          mkdir rocm
          curl --fail --silent --show-error --location "${url//FAMILY/$FAMILY}" | tar -xz -C rocm

      - name: Build
        env:
          CMAKE_DIR: ${{ steps.guard.outputs.cmake-dir }}
        run: |
          cmake -B build -G Ninja --toolchain "$CMAKE_DIR/toolchain-files/ggml-hip-$PLATFORM.cmake" \
            -DROCM_PATH="$GITHUB_WORKSPACE/rocm" -DCMAKE_BUILD_TYPE=Release -DGGML_HIP=ON -DGPU_TARGETS="$ARCHS" \
            -DGGML_NATIVE=OFF -DGGML_OPENMP=OFF -DLLAMA_OPENSSL=OFF \
            -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DCMAKE_INSTALL_RPATH="\$ORIGIN"
          cmake --build build --target llama-server

      - name: Gather
        run: |
          mkdir release
          mv build/bin release/bin
          hipcc-guard gather "release/bin/llama-server$SUFFIX" --from rocm --arch "$ARCHS"

      # The build's own code is compressed already. This is for ROCm's libraries and their kernel files.
      - name: Shrink
        run: hipcc-guard shrink release --in-place --kernel-files --keep-arch "$ARCHS"

      # Given a folder, upload-artifact would drop hidden files, such as .kpack, and executable bits.
      - name: Pack
        run: tar -czf release.tar.gz release

      - uses: ./.github/actions/hipcc-guard
        with:
          paths: release.tar.gz
          require-arch: ${{ matrix.gpu.archs }}
          max-total-size: 2GB
          libs: true

      # No GPU is needed: this shows that the archive starts with ROCm out of reach.
      - name: Smoke test
        run: |
          mv rocm rocm-hidden
          rm -r release
          tar -xzf release.tar.gz
          "release/bin/llama-server$SUFFIX" --version

      - uses: actions/upload-artifact@v4
        with:
          name: llama-${{ matrix.platform.name }}-${{ matrix.gpu.family }}
          path: release.tar.gz

  alert:
    needs: build
    if: failure()
    runs-on: ubuntu-22.04
    permissions:
      issues: write
    steps:
      - name: Open an issue
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh issue create --repo "$GITHUB_REPOSITORY" --title "The nightly ROCm build failed" \
            --body "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
