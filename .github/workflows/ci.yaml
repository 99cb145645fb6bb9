name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      # As root, so that the chart is tested in real containers. Ubuntu has no package of Debian's kernel.
      - run: sudo env "PATH=$PATH" "HOME=$HOME" "PLIMSOLL_LAB_KERNEL=/boot/vmlinuz-$(uname -r)" .ci/run
