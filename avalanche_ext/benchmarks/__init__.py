"""Vision streams."""
