"""One mechanism each, wired to Avalanche's hooks."""
