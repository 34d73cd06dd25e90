# A nightly ROCm build of llama.cpp. Copy it to .github/workflows/ in a llama.cpp checkout, and add
# hipcc-guard as a submodule at .github/actions/hipcc-guard.
#
# Set the repository variable ROCM_URL to the address of a ROCm tarball for all your GPUs, with
# PLATFORM in place of that part of its name.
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
          - { name: linux, runner: ubuntu-22.04, suffix: "", ending: tar.gz }
          - { name: windows, runner: windows-2022, suffix: .exe, ending: zip }
    runs-on: ${{ matrix.platform.runner }}
    env:
      PLATFORM: ${{ matrix.platform.name }}
      SUFFIX: ${{ matrix.platform.suffix }}
      ENDING: ${{ matrix.platform.ending }}
      FAMILIES: gfx103X-dgpu gfx110X-dgpu gfx1151 gfx120X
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
          mkdir rocm
          curl --fail --silent --show-error --location "${ROCM_URL//PLATFORM/$PLATFORM}" | tar -xz -C rocm

      - name: Build once for every family
        env:
          CMAKE_DIR: ${{ steps.guard.outputs.cmake-dir }}
        run: |
          cmake -B build -G Ninja --toolchain "$CMAKE_DIR/toolchain-files/ggml-hip-$PLATFORM.cmake" \
            -DROCM_PATH="$GITHUB_WORKSPACE/rocm" -DCMAKE_BUILD_TYPE=Release -DGGML_HIP=ON \
            -DGPU_TARGETS="$(hipcc-guard archs "$FAMILIES")" -DHIPCC_GUARD_TWINS=ON -DHIPCC_GUARD_SPLIT=ON \
            -DGGML_NATIVE=OFF -DGGML_OPENMP=OFF -DLLAMA_OPENSSL=OFF \
            -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DCMAKE_INSTALL_RPATH="\$ORIGIN"
          cmake --build build --target llama-server

      - name: Pack
        run: |
          read -ra each <<<"$FAMILIES"
          SOURCE_DATE_EPOCH=$(git log -1 --format=%ct) hipcc-guard pack build/bin "${each[@]/#/--for=}" \
            --from rocm --max-total-size 2GB -o "dist/llama-$PLATFORM-{}.$ENDING"

      # No GPU is needed: this shows that each archive starts with ROCm and the build out of reach.
      - name: Smoke test
        run: |
          rm -rf rocm build
          for archive in dist/*."$ENDING"; do
            rm -rf unpacked
            mkdir unpacked
            (cd unpacked && cmake -E tar xf "../$archive")
            "$(find unpacked -name "llama-server$SUFFIX")" --version
          done

      # Only archives are uploaded. Of a folder, this would drop hidden files, such as .kpack, and executable bits.
      - uses: actions/upload-artifact@v4
        with:
          name: llama-${{ matrix.platform.name }}
          path: dist
          compression-level: 0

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
