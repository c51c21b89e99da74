"""The race against other engines on a CPU. `python -m benchmarks.race --help` has the method."""
