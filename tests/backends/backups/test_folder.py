import asyncio
import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate_backends import ToolError
from callgate_backends.backups.folder import ARCHIVE, SiteFolder

# Bytes are a file, a text is a link to that path, and a dict is a folder.
_names = st.sampled_from(["a", "a.b", ".git", "가" * 80, os.fsdecode(b"\xff\n")])
_leaves = st.binary(max_size=600) | st.sampled_from(["OUTSIDE", "OUTSIDE/a", "a", "missing"])
trees = st.dictionaries(_names, st.recursive(_leaves, lambda inner: st.dictionaries(_names, inner), max_leaves=6))


def plant(folder, tree, outside=""):
    folder.mkdir()
    for name, content in tree.items():
        if isinstance(content, dict):
            plant(folder / name, content, outside)
        elif isinstance(content, str):
            (folder / name).symlink_to(content.replace("OUTSIDE", str(outside)))
        else:
            (folder / name).write_bytes(content)


def read(path):
    if path.is_symlink():
        return str(path.readlink())
    return {child.name: read(child) for child in path.iterdir()} if path.is_dir() else path.read_bytes()


@settings(max_examples=60)
@given(trees, trees)
def test_any_tree_comes_back_over_any_other_and_no_link_is_followed(saved, later):
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        root, outside = top / "root", top / "outside"
        plant(outside, {"a": b"not the site's"})
        plant(root, saved, outside)
        expected = read(root)
        asyncio.run(SiteFolder(root).snapshot(top))
        assert b"not the site's" not in (top / ARCHIVE).read_bytes()
        shutil.rmtree(root)
        plant(root, later, outside)
        asyncio.run(SiteFolder(root).restore(top))
        assert (read(root), read(outside)) == (expected, {"a": b"not the site's"})


def test_modes_return_and_only_what_differs_is_touched(tmp_path):
    root = tmp_path / "root"
    plant(root, {"run": b"#!", "same": b"a", "linked": b"old", "private": {}})
    (root / "run").chmod(0o4755)
    (root / "private").chmod(0o700)
    os.mkfifo(root / "pipe")
    asyncio.run(SiteFolder(root).snapshot(tmp_path))
    listed = subprocess.check_output(["tar", "-tf", tmp_path / ARCHIVE], text=True)
    assert listed.split() == ["linked", "private/", "run", "same"]

    same = (root / "same").stat()
    (root / "run").chmod(0o600)
    (root / "private").chmod(0o777)
    (root / "linked").write_bytes(b"new")
    (tmp_path / "other name").hardlink_to(root / "linked")
    asyncio.run(SiteFolder(root).restore(tmp_path))
    assert [stat.S_IMODE((root / name).stat().st_mode) for name in ("run", "private")] == [0o755, 0o700]
    assert ((root / "same").stat().st_ctime_ns, (root / "pipe").is_fifo()) == (same.st_ctime_ns, True)
    assert ((root / "linked").read_bytes(), (tmp_path / "other name").read_bytes()) == (b"old", b"new")


def test_a_tree_too_deep_is_named(tmp_path):
    (tmp_path / "root" / "/".join("d" * 202)).mkdir(parents=True)
    with pytest.raises(ToolError, match="200 folders deep"):
        asyncio.run(SiteFolder(tmp_path / "root").snapshot(tmp_path))
