"""Makes `tests` ours: avalanche-lib installs a package of the same name."""
