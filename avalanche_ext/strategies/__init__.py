"""A model and its plugins, assembled with good defaults."""
