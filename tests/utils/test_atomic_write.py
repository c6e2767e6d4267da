"""Atomic writes leave no partial output, and delete only inside their directory."""

import pytest

from nested_decoder._utils.atomic_write import (
    STAGING_NAME_PATTERN,
    publish_files,
    write_atomically,
    write_text_atomically,
)


def test_write_text_atomically_replaces_file(tmp_path):
    path = tmp_path / "output" / "scores.txt"
    for text in ("old", "µm"):
        write_text_atomically(path, text)
        assert path.read_text(encoding="utf-8") == text
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("is_directory", [False, True], ids=["file", "directory"])
def test_write_atomically_keeps_old_file_on_failure(tmp_path, is_directory):
    def write_and_fail(path):
        with write_atomically(path) as staging_path:
            assert STAGING_NAME_PATTERN.fullmatch(staging_path.name)
            file_path = staging_path / "scores.txt" if is_directory else staging_path
            file_path.parent.mkdir(exist_ok=True)
            file_path.write_text("new")
            raise OSError("disk full")

    path = tmp_path / "output"
    path.write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_and_fail(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_publish_files_deletes_obsolete_names_only_inside_directory(tmp_path):
    staging_directory, output_directory = tmp_path / "staging", tmp_path / "output"
    for directory in (staging_directory, output_directory):
        directory.mkdir()
    (staging_directory / "scores.txt").write_text("new")
    for name in ("scores.txt", "obsolete.txt", "unlisted.txt"):
        (output_directory / name).write_text("old")
    outside_path = tmp_path / "outside.txt"
    outside_path.write_text("old")
    obsolete_names = ["obsolete.txt", "absent.txt", "../outside.txt", str(outside_path)]

    publish_files(staging_directory, output_directory, ["scores.txt"], obsolete_names)

    contents = {path.name: path.read_text() for path in output_directory.iterdir()}
    assert contents == {"scores.txt": "new", "unlisted.txt": "old"}
    assert outside_path.read_text() == "old"
