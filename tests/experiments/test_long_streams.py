"""What keeps a stream of many small tasks cheap."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from matplotlib import colormaps

from avalanche_ext.core.settled import Settled
from avalanche_ext.evaluation.figures import matrix_image
from avalanche_ext.experiments import checkpoints


@pytest.mark.parametrize(
    ("task_seconds", "write_seconds", "later"),
    [(40, 1, [*range(11, 21)]), (8, 1, [14, 18]), (25, 100, [13, 16, 19])],
)
def test_quick_tasks_share_a_checkpoint(
    task_seconds, write_seconds, later, tmp_path, monkeypatch
):
    clock, written = SimpleNamespace(now=0, train_exp_counter=0), []

    def write(strategy, path):
        clock.now += write_seconds
        written.append(clock.train_exp_counter)

    monkeypatch.setattr(checkpoints, "save_checkpoint", write)
    monkeypatch.setattr(checkpoints, "monotonic", lambda: clock.now)
    file = checkpoints.Checkpoints(tmp_path / "checkpoint.pkl")
    for clock.train_exp_counter in range(1, 21):
        clock.now += task_seconds
        file.write_if_due(SimpleNamespace(clock=clock))
    assert written == [*range(1, 11), *later]


def test_a_settled_model_still_moves_whenever_it_must():
    model, meta = Settled().eval(), torch.device("meta")
    model.first = torch.nn.Linear(1, 1)
    model.to(torch.device("cpu")).to(torch.float64).to(meta)
    assert (model.first.weight.device, model.first.weight.dtype) == (meta, torch.double)
    model.train().second = torch.nn.Linear(1, 1)
    assert model.eval().to(meta).second.weight.is_meta


@pytest.mark.parametrize("size", [2, 12])
def test_the_picture_of_a_matrix_has_its_cells_in_place(size):
    matrix = np.full((size, size), np.nan)
    matrix[0, 0], matrix[-1, 0], matrix[-1, -1] = values = 0.2, 0.5, 0.8
    pixels = np.asarray(matrix_image(matrix))[:, :335]
    first, below, last = (
        np.argwhere((pixels == colour[:3]).all(axis=2)).mean(axis=0)
        for colour in colormaps["viridis"](values, bytes=True)
    )
    assert below[0] > first[0] and below[1] == first[1]
    assert last[0] == below[0] and last[1] > below[1]
