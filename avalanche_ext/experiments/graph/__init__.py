"""Graph benchmarks and strategies by name."""
