name: Build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run
      - run: .venv/bin/mypy --platform win32
      - run: .venv/bin/mypy --platform darwin
      - name: Build the sdist, and the wheel from it
        run: pipx run build
      - uses: actions/upload-artifact@v4
        with:
          name: python-packages
          path: dist/

  bundle:
    strategy:
      fail-fast: false
      matrix:
        include:
          # A Linux bundle runs on the glibc that built it and later ones, hence the old system.
          - { os: ubuntu-22.04, wheels: ~/.cache/layerdeck/wheels }
          - { os: windows-latest, wheels: ~/AppData/Local/layerdeck/wheels }
          - { os: macos-latest, wheels: ~/Library/Caches/layerdeck/wheels }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ${{ matrix.wheels }}
          key: engine-${{ matrix.os }}-${{ hashFiles('pyproject.toml', 'packaging/launch.py') }}
      - name: Build the bundle and try it
        run: python packaging/bundle.py
      - uses: actions/upload-artifact@v4
        with:
          name: bundle-${{ matrix.os }}
          path: dist/
