"""Benchmarks, each beside its peer in the same run. See docs/benchmarks.md."""
