# Makes what a release consists of, as one artifact of the run. It publishes nothing.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  binary:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo xtask dist --only-binary
      - run: for binary in target/dist/binaries/*; do "$binary" assess examples/made-up-cluster.gz; done
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.runner }}
          path: target/dist/binaries
          retention-days: 1
  pack:
    needs: binary
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      # The archives and the krew manifest are named after the version, and not after the tag.
      - if: github.ref_type == 'tag'
        run: grep -x "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: binary-*
          path: target/binaries
          merge-multiple: true
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo xtask dist --binaries target/binaries --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: |
            target/dist/*.*
            target/dist/SHA256SUMS
