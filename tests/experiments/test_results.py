import json

import pytest

from avalanche_ext.experiments.results import find_results, read_result, write_result

VERSION_1 = {
    "format_version": 1,
    "domain": "graph",
    "benchmark": "graph",
    "dataset": "café",
    "protocol": {"setting": "class-il"},
    "stream": "test",
    "strategy": "naive",
    "variant": {},
    "routing": "node",
    "seed": 0,
    "accuracy_matrix": [[1.0], [0.1, 0.9]],
    "average_accuracy": 0.5,
    "backward_transfer": -0.9,
    "task_id_accuracy": None,
    "parameters": {"trainable": 10, "inference": 10, "stored": 20},
    "train_seconds": 1.5,
    "eval_seconds": 0.5,
}


def test_results_are_found_at_any_depth_in_path_order(tmp_path):
    write_result(tmp_path / "b/result.json", {**VERSION_1, "seed": 1})
    write_result(tmp_path / "a/deep/er/result.json", VERSION_1)
    (tmp_path / "a/other.json").write_text("not a result")
    assert find_results(tmp_path) == [VERSION_1, {**VERSION_1, "seed": 1}]


def test_a_refused_result_leaves_the_old_one(tmp_path):
    path = tmp_path / "result.json"
    write_result(path, VERSION_1)
    with pytest.raises(ValueError, match="average_accuracy"):
        write_result(path, {**VERSION_1, "average_accuracy": float("nan")})
    assert read_result(path) == VERSION_1
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(VERSION_1)[:-20], "not JSON"),
        ("[]", "format_version"),
        ('{"format_version": 1}', "is missing"),
        ('{"format_version": 2}', "upgrade avalanche-ext"),
        (json.dumps({**VERSION_1, "average_accuracy": 50}), "average_accuracy"),
        (json.dumps({**VERSION_1, "accuracy_matrix": []}), "accuracy_matrix"),
        (
            json.dumps({**VERSION_1, "accuracy_matrix": [[1, 1], [1]]}),
            "accuracy_matrix",
        ),
        (json.dumps({**VERSION_1, "routing": "psychic"}), "routing"),
        (json.dumps({**VERSION_1, "backward_transfer": "low"}), "backward_transfer"),
    ],
)
def test_an_unreadable_result_is_named_and_never_skipped(tmp_path, content, message):
    (tmp_path / "result.json").write_text(content)
    with pytest.raises(ValueError, match=f"result.json.*{message}"):
        find_results(tmp_path)


def test_a_missing_folder_is_not_an_empty_one(tmp_path):
    with pytest.raises(OSError, match="is not a folder"):
        find_results(tmp_path / "typo")
