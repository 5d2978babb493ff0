"""Finding inputs in directories."""

from pydicom import uid
from support.slides import make_tissue_texture, write_dicom, write_tissue_image

from pathseg.inputs.discovery import find_inputs


def test_directory_yields_every_slide_once_without_sidecar_files(tmp_path):
    root = tmp_path / "in"
    for name in ("a.PNG", "deep/b.1.jpg", "._a.png", "m/Data0000.jpg", "out/old.png"):
        write_tissue_image(root / name)
    for name in ("notes.txt", "a.xml", "m.mrxs", "Thumbs.db", "x.vsi"):
        (root / name).write_text("text")
    series_uid = uid.generate_uid()
    pixels = make_tissue_texture(50, 50)
    for name, flavour in (("1", "VOLUME"), ("2.dcm", "LABEL")):
        write_dicom(root / "wsi" / name, pixels, mpp=1, series=series_uid, image_flavour=flavour)
    (root / "loop").symlink_to(root)
    inputs = find_inputs([root, root / "a.PNG", root / "wsi" / "2.dcm"], root / "out")
    actual_stems = sorted(str(slide_input.result_stem) for slide_input in inputs)
    assert actual_stems == ["a", "deep/b.1", "m", "wsi", "x"]


def test_system_directories_are_searched_only_if_named(tmp_path):
    system_directories = [
        *("$RECYCLE.BIN/S-1-5", "$Recycle.Bin", "RECYCLER", "System Volume Information"),
        *("#recycle", "#Snapshot/monday", "@eaDir", "@Recycle", "@Recently-Snapshot", "~snapshot"),
        *(".snapshot", ".zfs/snapshot", ".Trashes", ".Trash-1000", "lost+found", "x/@recycle"),
    ]
    user_directories = ["recycle", "snapshots", "trash study", "unfinished"]
    for directory in system_directories + user_directories:
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "a.png").touch()
    inputs = find_inputs([tmp_path], None)
    assert [slide_input.source.parent.name for slide_input in inputs] == user_directories
    assert len(find_inputs([tmp_path / "#Snapshot"], None)) == 1
