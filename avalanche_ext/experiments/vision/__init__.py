"""Vision benchmarks and strategies by name."""
