"""HyperGKL on permuted digits: learn, save, load, learn more and export."""

import tempfile

import torch
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.logging import BaseLogger
from avalanche.training.plugins import EvaluationPlugin

from avalanche_ext import HyperGKL
from avalanche_ext.benchmarks import permuted_digits
from avalanche_ext.models.vision import MLP


def quiet_evaluator() -> EvaluationPlugin:
    return EvaluationPlugin(accuracy_metrics(stream=True), loggers=[BaseLogger()])


torch.manual_seed(0)
benchmark = permuted_digits(tasks=3)
strategy = HyperGKL(network=MLP(benchmark.input_shape), evaluator=quiet_evaluator())
strategy.train(benchmark.train_stream[:2])

with tempfile.TemporaryDirectory() as folder:
    strategy.save(folder)
    strategy = HyperGKL.load(folder, evaluator=quiet_evaluator())
strategy.train(benchmark.train_stream[2])

print("Skills of each task:", strategy.summary()["incidence"])
for name, value in strategy.eval(benchmark.test_stream).items():
    if name.startswith("Top1"):
        print(f"Accuracy on all tasks: {value:.3f}")

first_task = strategy.export(0)  # A plain nn.Module.
image, label, _ = benchmark.test_stream[0].dataset[0]
print(f"A {label} is read as {first_task(image[None]).argmax().item()}.")
