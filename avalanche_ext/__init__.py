"""Graph continual learning, Graph2Hyper and HyperGKL for Avalanche."""
