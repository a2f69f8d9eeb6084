name: CI
on: [push, pull_request]
jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        env: [lint, tooling, py38-ray1.13, ray1.11, ray1.13, ray2.2, ray2.6, ray2.10, ray2.34, ray2.40, raynewest, types-raynewest]
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v5
      - run: uvx --python 3.11 --with tox-uv tox -e ${{ matrix.env }}
  # The locks are for Linux, so these resolve within the bounds alone.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v5
      - run: uvx --python 3.11 --with tox-uv tox -e raynewest -x testenv.rlshim_locked=false
