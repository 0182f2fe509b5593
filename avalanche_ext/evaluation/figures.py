"""Pictures for TensorBoard."""

from functools import lru_cache

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from PIL import Image

__all__ = ["matrix_image"]

_COLOURS = "viridis"
#: A longer axis grows by this many cells at once, so that pictures can share a frame.
_STRIDE = 10


def matrix_image(
    matrix: ArrayLike, *, title: str = "", xlabel: str = "", ylabel: str = ""
) -> Image.Image:
    """Draw values between 0 and 1 as a heat map, with NaN left blank."""
    values = np.asarray(matrix, dtype=float)
    room = [(0, -size % _STRIDE if size > _STRIDE else 0) for size in values.shape]
    values = np.pad(values, room, constant_values=np.nan)
    frame, (left, top, right, bottom) = _frame(values.shape, title, xlabel, ylabel)
    cells = Image.fromarray(colormaps[_COLOURS](values, bytes=True))
    cells = cells.resize((right - left, bottom - top), Image.Resampling.NEAREST)
    picture = frame.copy()
    picture.paste(cells, (left, top), mask=cells)
    return picture


@lru_cache(maxsize=8)
def _frame(
    shape: tuple[int, ...], title: str, xlabel: str, ylabel: str
) -> tuple[Image.Image, list[int]]:
    """Empty axes, which take longer to draw than a small task, and their pixels."""
    figure = Figure(figsize=(4.4, 3.8), dpi=90)
    axes = figure.add_axes((0.14, 0.14, 0.7, 0.76))
    cells = axes.imshow(np.full(shape, np.nan), _COLOURS, vmin=0, vmax=1, aspect="auto")
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    figure.colorbar(cells, cax=figure.add_axes((0.87, 0.14, 0.03, 0.76)), ticks=[0, 1])
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    frame = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    left, low, right, high = map(round, axes.bbox.extents)
    return frame, [left + 1, frame.height - high + 1, right, frame.height - low]
