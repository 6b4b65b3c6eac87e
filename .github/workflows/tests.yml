name: tests
on: [push, pull_request]

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install nox && python -m nox
      - run: python -m nox -s packaging
      - run: python -m nox -s browser
        if: runner.os == 'Linux'
        env:
          CHROMIUM: /usr/bin/google-chrome
