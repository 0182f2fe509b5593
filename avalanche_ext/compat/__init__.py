"""Workarounds for Avalanche's defects, one module each."""
