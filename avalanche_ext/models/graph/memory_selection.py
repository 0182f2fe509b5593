"""What the replay methods keep of a task."""

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.metrics import pairwise_distances
from torch import Tensor, nn

from avalanche_ext.models.graph.backbones import GCN
from benchmarks_graph.adjacency import Adjacency
from benchmarks_graph.snapshot import Snapshot

__all__ = ["best_covering", "condense", "sparsified"]

#: Coverage is counted among at most this many nodes on each side.
_COMPARED = 2000


def best_covering(
    snapshot: Snapshot, own: Tensor, others: Tensor, count: int, radius: float
) -> Tensor:
    """ER-GNN's choice: the nodes of a class with the fewest other-class nodes near.

    :param radius: what counts as near, as a quantile of those distances.
    """
    own, others = (r[torch.randperm(len(r))[:_COMPARED]] for r in (own, others))
    if not len(others):
        return own[:count]
    distances = pairwise_distances(snapshot.x[own.numpy()], snapshot.x[others.numpy()])
    near = (distances < np.quantile(distances, radius)).sum(axis=1)
    return own[np.argsort(near, kind="stable")[:count]]


def sparsified(
    snapshot: Snapshot, rows: Tensor, fanouts: list[int]
) -> tuple[Snapshot, Tensor]:
    """SSM's memory: these nodes' computation graphs, thinned to a few neighbours."""
    part, seeds, members = snapshot.neighbourhood(rows.numpy(), fanouts)
    edges = part.adjacency.matrix.astype(bool)
    # A kept edge also keeps its reverse, where the graph has that.
    edges = edges + edges.T.multiply(snapshot.induced(members).adjacency.matrix)
    return Snapshot(part.x, Adjacency(sp.csr_array(edges))), torch.from_numpy(seeds)


def condense(
    snapshot: Snapshot,
    groups: list[Tensor],
    count: int,
    steps: int,
    lr: float,
    device: torch.device,
) -> list[Tensor]:
    """CaT's memory: for each group of rows, ``count`` made-up nodes without edges.

    Under ever new random encoders, their mean embedding matches the group's.
    """
    starts = [
        snapshot.x[rows[torch.randint(len(rows), (count,))].numpy()] for rows in groups
    ]
    features = nn.Parameter(
        torch.from_numpy(np.stack([sp.coo_array(x).toarray() for x in starts])).to(
            device
        )
    )
    optimizer = torch.optim.Adam([features], lr=lr, fused=True)
    x, adjacency = snapshot.inputs(device)
    no_edges = Adjacency.of(torch.empty(2, 0, device=device), len(groups) * count)
    encoder = GCN(snapshot.num_features, 64, 128).requires_grad_(False).to(device)
    shares = torch.tensor([len(rows) for rows in groups], device=device)
    for _ in range(steps):
        for weight in (p for p in encoder.parameters() if p.dim() == 2):
            nn.init.xavier_uniform_(weight)
        real = nn.functional.normalize(encoder(x, adjacency), dim=1)
        made = nn.functional.normalize(encoder(features.flatten(0, 1), no_edges), dim=1)
        wanted = torch.stack([real[rows].mean(dim=0) for rows in groups])
        gap = made.unflatten(0, (-1, count)).mean(dim=1) - wanted
        optimizer.zero_grad()
        (gap.square().sum(dim=1) @ (shares / shares.sum())).backward()
        optimizer.step()
    return list(features.detach())
