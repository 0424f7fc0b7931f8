# Tells us that a new release breaks a shipped stack, before a user's edit or `gpurig lock --update` meets it.
name: Newest packages

on:
  schedule:
    - cron: "41 4 * * 1,4"
  workflow_dispatch:

permissions: {}

jobs:
  probes:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        tests: [test_shipped_software, test_workbench, test_frameworks]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - name: Resolve the newest packages
        run: |
          python start.py install
          .venv/bin/python -m gpurig.planner.rebuild_tested
          git diff --word-diff=porcelain | grep -E '^[-+]' | grep -v -E 'sha256|[0-9a-f]{64}' || true
      - name: Install them and run the probes
        env:
          CI: "true"
          TESTS: ${{ matrix.tests }}
        run: |
          python start.py test-slow -n 0 "tests/guest/$TESTS.py"
