"""Graphs in, Avalanche streams out."""
