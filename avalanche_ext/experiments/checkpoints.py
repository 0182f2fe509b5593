"""When a run writes its checkpoints."""

import logging
import pickle
from pathlib import Path
from time import monotonic
from typing import Any

from avalanche_ext.compat.checkpoint import maybe_load_checkpoint, save_checkpoint

__all__ = ["Checkpoints"]

#: A checkpoint follows each of this many first experiences.
_ALWAYS = 10
#: After those, one is due once the work at stake took this many times a write's time.
_WORTH = 30
#: Or this many seconds, however slow a write is.
_MOST_AT_STAKE = 60

_log = logging.getLogger(__name__)


class Checkpoints:
    """A run's checkpoint file. Many quick experiences share one write."""

    def __init__(self, path: Path) -> None:
        self._path, self._due = path, 0.0
        self._is_possible = True

    def resume(self, strategy: Any) -> int:
        """Load the latest one, if any, and say how many experiences it has learned."""
        path = self._path
        _, done = maybe_load_checkpoint(strategy, path, map_location=strategy.device)
        if done:
            _log.warning("Resuming %s after %d experience(s).", path.parent.name, done)
        return done

    def write_if_due(self, strategy: Any) -> None:
        start, is_early = monotonic(), strategy.clock.train_exp_counter <= _ALWAYS
        if not self._is_possible or (start < self._due and not is_early):
            return
        try:
            save_checkpoint(strategy, self._path)
        except (pickle.PicklingError, TypeError) as error:
            self._is_possible = False
            _log.warning(
                "%s goes on without checkpoints, so it cannot resume: %s.",
                self._path.parent.name,
                error,
            )
        end = monotonic()
        self._due = end + min(_WORTH * (end - start), _MOST_AT_STAKE)
