name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      # For the other versions of PostgreSQL.
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
