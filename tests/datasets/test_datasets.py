"""Download, checksum verification and simulation of data sets."""

import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import nibabel
import numpy as np
import pandas as pd
import pytest

from nested_decoder import NestedDecoder, datasets
from nested_decoder.datasets import _fetchers


@pytest.fixture
def server_directory(tmp_path, monkeypatch):
    """Serve a directory over loopback HTTP, as a mock of the remote repository."""
    directory = tmp_path / "served"
    directory.mkdir()
    (directory / "file.txt").write_bytes(b"content")
    server = HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(
        _fetchers, "_URL_PREFIXES", {"set/": f"http://127.0.0.1:{server.server_port}/"}
    )
    checksum = hashlib.sha256(b"content").hexdigest()
    monkeypatch.setattr(
        _fetchers, "_read_checksums", lambda: {"set/file.txt": checksum}
    )
    monkeypatch.setenv("NESTED_DECODER_DATA", str(tmp_path / "data"))
    yield directory
    server.shutdown()
    server.server_close()


def test_fetch_file_caches_download_and_verifies_checksum(server_directory, tmp_path):
    path = _fetchers._fetch_file("set/file.txt", None)
    assert path == tmp_path / "data" / "set" / "file.txt"
    (server_directory / "file.txt").unlink()
    assert _fetchers._fetch_file("set/file.txt", None).read_bytes() == b"content"
    path.write_bytes(b"cont")
    with pytest.raises(ValueError, match="truncated"):
        _fetchers._fetch_file("set/file.txt", None)


def test_fetch_file_removes_failed_download(server_directory, tmp_path):
    (server_directory / "file.txt").write_bytes(b"other")
    with pytest.raises(ValueError, match="SHA256"):
        _fetchers._fetch_file("set/file.txt", None)
    (server_directory / "file.txt").unlink()
    with pytest.raises(OSError, match="Could not download"):
        _fetchers._fetch_file("set/file.txt", None)
    assert not list((tmp_path / "data" / "set").iterdir())


def test_url_prefixes_match_each_file_once():
    for name in _fetchers._read_checksums():
        assert sum(map(name.startswith, _fetchers._URL_PREFIXES)) == 1


def test_fetchers_return_documented_shapes(real_data):
    haxby, runs = datasets.fetch_haxby_slice(), datasets.fetch_haxby_runs()
    assert nibabel.load(haxby.imgs).shape == (40, 20, 1, 1452)
    assert len(set(haxby.labels)) == 9
    assert np.bincount(haxby.groups).tolist() == [121] * 12
    assert [nibabel.load(path).shape[3] for path in runs.brains] == [121] * 12
    assert datasets.fetch_tcells().features.read_text().count("\n") == 853
    for data, recording_count, class_count in (
        (datasets.fetch_finger_hands(), 12, 10),
        (datasets.fetch_finger_speeds(), 4, 20),
    ):
        assert len(data.recordings) == recording_count
        for recording in data.recordings:
            assert len(recording.X) == 8 * class_count
            counts = pd.crosstab(recording.groups, recording.labels)
            assert counts.to_numpy().tolist() == [[1] * class_count] * 8


def test_fetch_bbbc013_reads_archive_or_directory(real_data, tmp_path):
    if not (real_data / "bbbc013").is_dir():
        pytest.skip("requires BBBC013: see doc/development.md")
    data = datasets.fetch_bbbc013()
    assert len(pd.read_csv(data.plate_map)) == 26
    assert len(list(data.root.glob("*.tif"))) == 52
    directory = shutil.copytree(data.root, tmp_path / "bbbc013" / "TranslocationData")
    assert datasets.fetch_bbbc013(tmp_path).root == directory
    (directory / "BBBC013_A01_s1_w1.tif").write_bytes(b"")
    with pytest.raises(ValueError, match="truncated"):
        datasets.fetch_bbbc013(tmp_path)


def test_simulate_fmri_confines_signal_to_region():
    data = datasets.simulate_fmri((14, 14, 14), effect=1)
    decoder = NestedDecoder(mask=data.mask, screening_n_features=5).fit(
        data.imgs, data.labels, data.groups
    )
    assert decoder.results_.mean_score > 0.9
    assert data.region.get_fdata()[decoder.coef_img_["face"].get_fdata() != 0].all()
