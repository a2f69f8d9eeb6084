name: Weekly
on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:
jobs:
  releases:
    runs-on: ubuntu-latest
    outputs:
      envs: ${{ steps.list.outputs.envs }}
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v5
      - id: list
        run: |
          envs=$(uvx --python 3.11 --with tox-uv tox list -q --no-desc -m all audit thorough | jq -Rcn '[inputs]')
          echo "envs=$envs" >> "$GITHUB_OUTPUT"
  release:
    needs: releases
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        env: ${{ fromJSON(needs.releases.outputs.envs) }}
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v5
      - run: uvx --python 3.11 --with tox-uv tox -e ${{ matrix.env }}
  label:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        label: [across, values, reported, ecosystem, tensorflow, lowest, unpinned]
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v5
      - run: uvx --python 3.11 --with tox-uv tox -m ${{ matrix.label }}
