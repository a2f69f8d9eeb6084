name: Weekly
on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:
jobs:
  # Adds the newest Ray on PyPI if the table lacks it, and keeps the result as a patch to review.
  next-ray:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v5
      - run: uv run --no-project --python 3.11 --with tox --with tox-uv python -m scripts.add_release
      - if: always()
        run: git add --all && git diff --cached > "$RUNNER_TEMP/next-ray.patch"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: next-ray
          path: ${{ runner.temp }}/next-ray.patch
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
        label: [across, pairs, values, reported, ecosystem, tensorflow, lowest, unpinned]
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v5
      - run: uvx --python 3.11 --with tox-uv tox -m ${{ matrix.label }}
