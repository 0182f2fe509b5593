"""The publishers' formats, on files and a server of our own."""

import io
import struct
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import scipy.io
from PIL import Image
from torchvision import datasets

from avalanche_ext.benchmarks import sources


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AVALANCHE_EXT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "cache" / "vision").mkdir(parents=True)
    return tmp_path / "cache" / "vision"


def png(shade):
    file = io.BytesIO()
    Image.new("L", (28, 28), shade).save(file, "png")
    return file.getvalue()


def test_notmnist_is_downloaded_and_its_empty_files_skipped(
    tmp_path, cache, monkeypatch
):
    files = {f"n/{'ABCDEFGHIJ'[i // 2]}/{i:02}.png": png(i) for i in range(20)}
    with tarfile.open(tmp_path / "n.tar.gz", "w:gz") as archive:
        for name, content in {**files, "n/A/empty.png": b""}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/n.tar.gz"
        monkeypatch.setattr(sources, "NOTMNIST_URL", url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        train, test = sources.load_train_test("notmnist", None)
    assert (len(train), len(test)) == (18, 2)
    for part in (train, test):
        assert (part.pixels[:, 0, 0, 0] // 2).tolist() == part.labels.tolist()

    (cache / "notMNIST_small.tar.gz").write_bytes(b"not an archive")
    with pytest.raises(ValueError, match="damaged"):
        sources.load_train_test("notmnist", None)


def test_mnist_is_read_through_torchvision(cache, monkeypatch):
    monkeypatch.setattr(datasets.MNIST, "mirrors", [])
    raw = cache / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for part, count in [("train", 3), ("t10k", 2)]:
        pixels = struct.pack(">4i", 2051, count, 2, 2) + bytes(range(4 * count))
        (raw / f"{part}-images-idx3-ubyte").write_bytes(pixels)
        labels = struct.pack(">2i", 2049, count) + bytes(range(count))
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(labels)
    train, test = sources.load_train_test("mnist", None)
    assert train.pixels[2, :, :, 0].tolist() == [[8, 9], [10, 11]]
    assert test.labels.tolist() == [0, 1] and sources.is_sample("mnist", train, test)


def test_svhn_keeps_its_rows_columns_and_channels(cache, monkeypatch):
    monkeypatch.setattr(datasets.SVHN, "download", lambda self: None)
    monkeypatch.setattr(datasets.SVHN, "_check_integrity", lambda self: True)
    pixels = np.random.default_rng(0).integers(0, 256, (4, 5, 3, 2), np.uint8)
    for part in ("train", "test"):
        scipy.io.savemat(cache / f"{part}_32x32.mat", {"X": pixels, "y": [[10], [3]]})
    train, _ = sources.load_train_test("svhn", None)
    assert np.array_equal(train.pixels[1], pixels[..., 1])
    assert train.labels.tolist() == [0, 3]


def test_omniglot_numbers_characters_by_name_with_the_background_first(
    cache, monkeypatch
):
    monkeypatch.setattr(datasets.Omniglot, "download", lambda self: None)
    monkeypatch.setattr(datasets.Omniglot, "_check_integrity", lambda self: True)
    shades = {"evaluation/A/c1": 2, "background/Z/c1": 1, "background/B/c9": 0}
    for name, shade in shades.items():
        folder = cache / "omniglot-py" / f"images_{name}"
        folder.mkdir(parents=True)
        (folder / "1.png").write_bytes(png(shade))
    drawings = sources.load_omniglot(None)
    assert drawings.pixels[:, 0, 0, 0].tolist() == drawings.labels.tolist() == [0, 1, 2]
