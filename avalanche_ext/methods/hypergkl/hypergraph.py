"""The knowledge hypergraph: skills are its nodes, and tasks its hyperedges."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

__all__ = ["KnowledgeHypergraph"]


class KnowledgeHypergraph(nn.Module):
    """Skill embeddings, and which task uses which skill.

    :param embedding_size: ``D``.
    """

    def __init__(self, embedding_size: int) -> None:
        super().__init__()
        # One parameter a skill, so that old skills can be frozen.
        self.skills = nn.ParameterList()
        self.members: dict[int, list[int]] = {}
        self.aggregation = nn.Sequential(
            nn.Linear(embedding_size, embedding_size),
            nn.Tanh(),
            nn.Linear(embedding_size, embedding_size),
        )
        self.association = nn.Linear(embedding_size, embedding_size)

    def __len__(self) -> int:
        return len(self.skills)

    def connect(self, task: int, kept: Sequence[int], new: Tensor) -> None:
        """Add the hyperedge of ``task``: old skills, and ``[N, D]`` new embeddings."""
        self.members[task] = [*kept, *range(len(self), len(self) + len(new))]
        self.skills.extend(nn.Parameter(embedding.clone()) for embedding in new)

    def embeddings(self, skills: Iterable[int] | None = None) -> Tensor:
        """``[N, D]``, unit-length embeddings of ``skills``, or of all."""
        chosen = list(
            self.skills if skills is None else (self.skills[i] for i in skills)
        )
        if not chosen:
            return self.association.weight.new_zeros(0, self.association.in_features)
        return normalize(torch.stack(chosen), dim=1)

    def incidence(self) -> Tensor:
        """``[tasks, skills]``, 1 where a task uses a skill, in the order learned."""
        rows = [row for row, skills in enumerate(self.members.values()) for _ in skills]
        columns = [skill for skills in self.members.values() for skill in skills]
        matrix = torch.zeros(len(self.members), len(self))
        matrix[rows, columns] = 1
        return matrix.to(self.association.weight.device)

    def diversity(self, tasks: Iterable[int] | None = None) -> int:
        """How many different skills ``tasks`` use; all tasks by default."""
        tasks = self.members if tasks is None else tasks
        return len({skill for task in tasks for skill in self.members[task]})

    def diversity_gain(self, task: int) -> int:
        """Eq. 3: the diversity that ``task`` added to the tasks before it."""
        order = list(self.members)
        earlier = order[: order.index(task)]
        return self.diversity([*earlier, task]) - self.diversity(earlier)

    def loss(self, incidence: Tensor) -> Tensor:
        """Eq. 5 plus Eq. 6, which share one computation of the embeddings."""
        skills = self.embeddings()
        return self.decomposition_loss(skills) + self.association_loss(
            incidence, skills
        )

    def decomposition_loss(self, skills: Tensor | None = None) -> Tensor:
        """Eq. 5, as a mean. It pushes the skills apart, and is at least -1."""
        skills = self.embeddings() if skills is None else skills
        return -(skills - skills.mean(0)).square().sum(1).mean()

    def associations(self, incidence: Tensor, skills: Tensor | None = None) -> Tensor:
        """``[tasks, skills]``, how likely Eq. 6 finds each skill for these tasks."""
        skills = self.embeddings() if skills is None else skills
        tasks = self.aggregation(incidence @ skills / incidence.sum(1, keepdim=True))
        return (self.association(tasks) @ skills.T).sigmoid()

    def association_loss(
        self, incidence: Tensor, skills: Tensor | None = None
    ) -> Tensor:
        """Eq. 6, as a mean: how badly the embeddings explain ``incidence``."""
        return (incidence - self.associations(incidence, skills)).square().mean()

    def by_use(self) -> list[int]:
        """All skills: the most used first, and among equals the newest."""
        uses = self.incidence().sum(0).tolist()
        return sorted(range(len(uses)), key=lambda s: (uses[s], s), reverse=True)
