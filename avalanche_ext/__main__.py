"""``python -m avalanche_ext``."""

from avalanche_ext.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
