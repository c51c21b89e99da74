"""Starts services and makes workloads, for tests and benchmarks alike."""
