"""The cache folder, and downloads into it."""

import os
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from platformdirs import user_cache_path
from tqdm import tqdm

from benchmarks_graph.atomic import atomic_path

__all__ = ["cache_root", "fetch"]

_TIMEOUT_SECONDS = 30


def cache_root() -> Path:
    """``$AVALANCHE_EXT_CACHE``, or else the user's standard cache folder."""
    chosen = os.environ.get("AVALANCHE_EXT_CACHE")
    return Path(chosen).expanduser() if chosen else user_cache_path("avalanche-ext")


def fetch(url: str, target: Path) -> Path:
    """Download ``url`` to ``target``, unless that file exists, and return it.

    :raises OSError: if the download fails, which leaves no file behind.
    """
    if target.is_file():
        return target
    try:
        with atomic_path(target) as scratch:
            _download(url, scratch, title=target.name)
    except (OSError, HTTPException) as error:
        raise OSError(
            f"Could not download {url} ({error}). Try again, or get that file "
            f"another way and put it at {target}"
        ) from error
    return target


def _download(url: str, path: Path, title: str) -> None:
    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
        expected = response.length
        with tqdm.wrapattr(response, "read", total=expected, desc=title) as source:
            shutil.copyfileobj(source, file)
        # urllib takes a connection that closes early for the end of the file.
        if expected is not None and file.tell() != expected:
            raise OSError(f"it stopped after {file.tell():,} of {expected:,} bytes")
