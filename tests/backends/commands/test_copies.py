from callgate_backends.commands.copies import Copier, listing_of


def folders(tmp_path):
    for name in ("site/a", "copy", "outside"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "site/a/page").write_text("page")
    site, copy = tmp_path / "site", tmp_path / "copy"
    return site, copy, listing_of(site), Copier(site, copy, None, lambda: None)


def test_a_file_that_is_no_longer_the_one_that_was_judged_is_left_out(tmp_path):
    site, copy, listing, copier = folders(tmp_path)
    (site / ".env").write_text("shut")
    (site / ".env").replace(site / "a/page")
    assert (copier.copy(listing), list((copy / "a").iterdir())) == ([("a", "page")], [])


def test_links_that_a_preview_has_made_in_its_copy_are_not_followed(tmp_path):
    _, copy, listing, copier = folders(tmp_path)
    (theirs := tmp_path / "outside/page").write_text("theirs")
    (copy / "a").symlink_to(theirs.parent)
    copier.remove([("a", "page")])
    copier.copy(listing)
    (copy / "a/page").unlink()
    (copy / "a/page").symlink_to(theirs)
    copier.copy(listing)
    assert (theirs.read_text(), (copy / "a/page").read_text()) == ("theirs", "page")
