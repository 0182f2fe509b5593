"""Pictures for TensorBoard."""

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from PIL import Image

__all__ = ["matrix_image"]


def matrix_image(
    matrix: ArrayLike, *, title: str = "", xlabel: str = "", ylabel: str = ""
) -> Image.Image:
    """Draw values between 0 and 1 as a heat map, with NaN left blank."""
    figure = Figure(figsize=(4.4, 3.8), dpi=90)
    axes = figure.add_axes((0.14, 0.14, 0.7, 0.76))
    values = np.asarray(matrix, dtype=float)
    cells = axes.imshow(values, vmin=0, vmax=1, aspect="auto", interpolation="none")
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    figure.colorbar(cells, cax=figure.add_axes((0.87, 0.14, 0.03, 0.76)), ticks=[0, 1])
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
