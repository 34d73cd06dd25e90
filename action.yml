name: hipcc-guard
description: Installs hipcc-guard, and fails a release whose GPU code is not compressed, loadable and complete

inputs:
  paths:
    description: Files, folders or archives to verify, one per line; wildcards work. Without any, the guard is only installed
    default: ""
  require-arch:
    description: Architectures that every bundle must serve, such as gfx1100;gfx1101
    default: ""
  only-arch:
    description: The only architectures that there may be code for, such as gfx110X
    default: ""
  max-size:
    description: The limit for each file, such as 200MB
    default: ""
  max-total-size:
    description: The limit for each path as it is published, which is an archive's own size or a folder's sum
    default: ""
  against:
    description: The older file, folder or JSON report that max-growth compares with
    default: ""
  max-growth:
    description: How much the total size may grow, such as 5% or 10MB
    default: ""
  rocm:
    description: The oldest runtime that must load the code, such as 6.2
    default: ""
  glibc:
    description: The newest glibc that anything may need, such as 2.35
    default: ""
  libs:
    description: Whether every import must be shipped or be a system library
    default: "false"
  system:
    description: More libraries that users are sure to have, separated by commas
    default: ""
  quick:
    description: Whether to read headers only, and leave hashes, labels and embedded GPU code unchecked
    default: "false"
  deep:
    description: If true, overrides quick. Without either, everything is unpacked, hashed and searched
    default: "false"
  strict:
    description: Whether anything that could not be checked is a violation
    default: "false"
  report:
    description: A file for the JSON report
    default: ""

outputs:
  cmake-dir:
    description: The folder with the CMake package and toolchain-files/
    value: ${{ steps.install.outputs.cmake-dir }}

runs:
  using: composite
  steps:
    - name: Install
      id: install
      shell: bash
      run: |
        if ! command -v hipcc-guard >/dev/null; then
          root=$RUNNER_TEMP/hipcc-guard
          cargo install --locked --path "$GITHUB_ACTION_PATH" --root "$root"
          echo "$root/bin" >>"$GITHUB_PATH"
          PATH=$(cd "$root/bin" && pwd):$PATH
        fi
        folder=$(hipcc-guard cmake-dir)
        echo "cmake-dir=$folder" >>"$GITHUB_OUTPUT"

    # Inputs reach the script as variables only, so nothing in them is ever run.
    - name: Verify
      if: inputs.paths != ''
      shell: bash
      env:
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_REQUIRE_ARCH: ${{ inputs.require-arch }}
        INPUT_MAX_SIZE: ${{ inputs.max-size }}
        INPUT_ONLY_ARCH: ${{ inputs.only-arch }}
        INPUT_MAX_TOTAL_SIZE: ${{ inputs.max-total-size }}
        INPUT_AGAINST: ${{ inputs.against }}
        INPUT_MAX_GROWTH: ${{ inputs.max-growth }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_ROCM: ${{ inputs.rocm }}
        INPUT_GLIBC: ${{ inputs.glibc }}
        INPUT_LIBS: ${{ inputs.libs }}
        INPUT_SYSTEM: ${{ inputs.system }}
        INPUT_QUICK: ${{ inputs.quick }}
        INPUT_DEEP: ${{ inputs.deep }}
        INPUT_REPORT: ${{ inputs.report }}
      run: |
        args=(--annotate)
        value() { [[ -z $2 ]] || args+=("--$1=$2"); }
        switch() {
          case ${2,,} in
            true) args+=("--$1") ;;
            false | "") ;;
            *) echo "::error::the input '$1' must be true or false" && exit 2 ;;
          esac
        }
        value require-arch "$INPUT_REQUIRE_ARCH"
        value max-size "$INPUT_MAX_SIZE"
        value only-arch "$INPUT_ONLY_ARCH"
        value max-total-size "$INPUT_MAX_TOTAL_SIZE"
        value against "$INPUT_AGAINST"
        value max-growth "$INPUT_MAX_GROWTH"
        value rocm "$INPUT_ROCM"
        value glibc "$INPUT_GLIBC"
        value system "$INPUT_SYSTEM"
        value report "$INPUT_REPORT"
        switch libs "$INPUT_LIBS"
        switch quick "$INPUT_QUICK"
        switch deep "$INPUT_DEEP"
        switch strict "$INPUT_STRICT"
        args+=(--)
        while read -r line; do
          [[ -n $line ]] || continue
          matches=()
          [[ -e $line ]] || mapfile -t matches < <(compgen -G "$line")
          # A line that matches nothing is passed on, and fails as a missing input.
          args+=("${matches[@]:-$line}")
        done <<<"${INPUT_PATHS//$'\r'/}"
        hipcc-guard verify "${args[@]}"
