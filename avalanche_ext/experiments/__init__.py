"""Presets, the runner, results and reports, behind the command line."""
