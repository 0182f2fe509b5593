"""HyperGKL's mathematics: the hypergraph, its decoder, skill layers and the search."""
