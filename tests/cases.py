"""Every registered strategy, with settings that make its runs tiny."""

from dataclasses import dataclass

from avalanche_ext.experiments.registry import DOMAINS, find_benchmark, find_method

_TINY = {
    "epochs": 2,
    "hidden": 8,
    "encoding_size": 8,
    "router_size": 32,
    "pretrain_epochs": 2,
    "condense_steps": 2,
    "memories": 10,
    "steps_per_epoch": 2,
}
_STREAMS = {
    "graph": ("digits-graph", ["classes_per_task=2:3:2", "class_order=4:1:0:9:2:7:5"]),
    "vision": ("permuted-digits", ["tasks=3"]),
}


@dataclass(frozen=True)
class Case:
    benchmark: str
    strategy: str
    extra: tuple[str, ...] = ()

    def __str__(self):
        return "-".join([self.domain.name, self.strategy, *self.extra])

    @property
    def domain(self):
        return find_benchmark(self.benchmark)[0]

    @property
    def settings(self):
        known = find_method(self.domain, self.strategy).defaults
        tiny = [f"{key}={value}" for key, value in _TINY.items() if key in known]
        return [*_STREAMS[self.domain.name][1], *tiny, *self.extra]

    @property
    def is_pooled(self):
        method = find_method(self.domain, self.strategy)
        routing = method.defaults.get("routing", method.routing)
        is_changed = {"routing=node", "setting=task-il"} & set(self.extra)
        return routing == "pooled" and not is_changed


#: Each strategy once, with its defaults.
REGISTERED = [
    Case(_STREAMS[domain.name][0], method.name)
    for domain in DOMAINS
    for method in domain.methods
]

#: Those, and the graph strategies again in the other setting and with other edges.
CASES = [
    *REGISTERED,
    *(
        Case(case.benchmark, case.strategy, ("setting=task-il", "edges=growing"))
        for case in REGISTERED
        if case.domain.name == "graph"
    ),
    Case("digits-graph", "graph2hyper", ("routing=node", "edges=growing")),
    Case("digits-graph", "gem", ("fanouts=2:3", "batch_size=100", "edges=growing")),
]
