name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm # on Ubuntu, Chromium is a snap
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      # .ci/run allows no skips, but the real datasets that some tests read are not in the repository.
      - run: .ci/run
        env:
          TEST_ARGS: --every-control --durations=15

  main-job:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, macos-15-intel, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install --constraint requirements.txt .
      - run: python .ci/main_job.py

  image:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install --constraint requirements.txt .
      - run: echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" > .env
      - run: docker compose up --build --wait
      - name: Run the main job against the containers
        run: |
          BEATKNN_TOKEN=$(docker compose exec -T api beatknn token create alice)
          export BEATKNN_TOKEN
          python .ci/main_job.py http://127.0.0.1:8000
      - if: failure()
        run: docker compose logs
