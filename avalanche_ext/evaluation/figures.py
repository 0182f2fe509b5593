"""Pictures for TensorBoard."""

from functools import lru_cache

import numpy as np
from matplotlib import colormaps, font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

__all__ = ["matrix_image"]

_COLOURS = "viridis"


def matrix_image(
    matrix: ArrayLike, *, title: str = "", xlabel: str = "", ylabel: str = ""
) -> Image.Image:
    """Draw values between 0 and 1 as a heat map, with NaN left blank."""
    values = np.asarray(matrix, dtype=float)
    frame, (left, top, right, bottom) = _frame(title, xlabel, ylabel)
    cells = Image.fromarray(colormaps[_COLOURS](values, bytes=True))
    cells = cells.resize((right - left, bottom - top), Image.Resampling.NEAREST)
    picture = frame.copy()
    picture.paste(cells, (left, top), mask=cells)
    pen = ImageDraw.Draw(picture)
    font = ImageFont.truetype(str(font_manager.findfont("DejaVu Sans")), 12)
    for text, y in _ticks(values.shape[0], top, bottom):
        pen.line((left - 5, y, left - 1, y), "black")
        pen.text((left - 8, y), text, "black", font, anchor="rm")
    for text, x in _ticks(values.shape[1], left, right):
        pen.line((x, bottom, x, bottom + 4), "black")
        pen.text((x, bottom + 8), text, "black", font, anchor="mt")
    return picture


def _ticks(count: int, start: int, end: int) -> list[tuple[str, int]]:
    """A few round cell numbers, each with the pixel at its cell's middle."""
    locator = MaxNLocator(6, integer=True, min_n_ticks=1)
    return [
        (str(round(cell)), round(start + (end - start) * (cell + 0.5) / count))
        for cell in locator.tick_values(-0.5, count - 0.5)
        if 0 <= cell < count
    ]


@lru_cache(maxsize=8)
def _frame(title: str, xlabel: str, ylabel: str) -> tuple[Image.Image, list[int]]:
    """Empty axes and their pixels. They take longer to draw than a small task, so they
    have no ticks, and matrices of every size share them."""
    figure = Figure(figsize=(4.4, 3.8), dpi=90)
    axes = figure.add_axes((0.14, 0.14, 0.7, 0.76))
    cells = axes.imshow([[np.nan]], _COLOURS, vmin=0, vmax=1, aspect="auto")
    axes.set(title=title, xticks=[], yticks=[])
    axes.set_xlabel(xlabel, labelpad=20)
    axes.set_ylabel(ylabel, labelpad=28)
    figure.colorbar(cells, cax=figure.add_axes((0.87, 0.14, 0.03, 0.76)), ticks=[0, 1])
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    frame = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    left, low, right, high = map(round, axes.bbox.extents)
    return frame, [left + 1, frame.height - high + 1, right, frame.height - low]
