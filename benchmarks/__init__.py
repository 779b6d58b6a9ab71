"""Each module is a command: `python -m benchmarks.NAME`. docs/performance.md has their figures."""
