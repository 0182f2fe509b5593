"""The rows of ``make bench`` on the Reddit and Products stand-ins."""

from tests.speed.commands import faster
from tests.speed.processes import release, stream


def measures(data):
    before = stream("products", "pooled", source=release())
    now = stream("products", "pooled")
    name = "Pooled Graph2Hyper on Products, release and today"
    yield faster(name, before["seconds"], now["seconds"], 2)
    name = f"Its peak GB, where the release has {before['peak_gb']:.1f}"
    yield name, now["peak_gb"], "at most 6", now["peak_gb"] <= 6
    for graph in ("reddit", "products"):
        small, large = (
            stream(graph, "analytic", "growing", scale=s) for s in (0.1, 1.0)
        )
        name = f"Analytic on {graph} with growing edges, {large['seconds']:.0f} s"
        yield f"{name}: peak GB", large["peak_gb"], "at most 12", large["peak_gb"] <= 12
        for cost, label in [("seconds", "time"), ("added_gb", "memory")]:
            ratio = large[cost] / small[cost]
            yield f"Its {label} over a tenth's", ratio, "at most 12", ratio <= 12
