# Tests every change, and publishes a release for a tag such as v0.3.0.
#
# Publishing needs the variable REGISTRY, a host and a path, and the secrets REGISTRY_USERNAME and REGISTRY_PASSWORD.
name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - name: Install Rust, and refresh the package lists
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
          sudo apt-get update -qq
      - run: .ci/run

  build:
    if: github.ref_type == 'tag'
    needs: test
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Check the tag and the registry
        run: |
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml || { echo "::error::Cargo.toml has another version"; exit 1; }
          [[ -n $REGISTRY ]] || { echo "::error::set the repository's variable REGISTRY"; exit 1; }
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - name: Install the tools
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq buildah
          micromamba create --yes --quiet --prefix "$RUNNER_TEMP/tools" --channel conda-forge kubernetes-helm syft
          echo "$RUNNER_TEMP/tools/bin" >>"$GITHUB_PATH"
      - run: deploy/release
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist/gpu-scaler-*
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      # Each build has the chart and the manifests. They are fetched in turn, so the second copy replaces the first.
      - uses: actions/download-artifact@v4
        with: {name: dist-ubuntu-24.04-arm}
      - uses: actions/download-artifact@v4
        with: {name: dist-ubuntu-24.04}
      - name: Push the image and the chart
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          version=${GITHUB_REF_NAME#v}
          buildah login --username "$USERNAME" --password-stdin "${REGISTRY%%/*}" <<<"$PASSWORD"
          helm registry login --username "$USERNAME" --password-stdin "${REGISTRY%%/*}" <<<"$PASSWORD"
          buildah manifest create release
          for archive in gpu-scaler-*.oci.tar; do
            buildah manifest add release "oci-archive:$PWD/$archive"
          done
          buildah manifest push --all release "docker://${REGISTRY%/}/gpu-scaler:$version"
          helm push "gpu-scaler-$version.tgz" "oci://${REGISTRY%/}/charts"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum gpu-scaler-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes gpu-scaler-* SHA256SUMS
