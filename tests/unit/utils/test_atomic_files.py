import pytest

from pathseg.utils.atomic_files import open_atomic, write_text_atomic


def test_failed_write_leaves_only_the_previous_content(tmp_path):
    path = tmp_path / "a.txt"
    write_text_atomic(path, "previous")
    with pytest.raises(KeyboardInterrupt), open_atomic(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "previous"
