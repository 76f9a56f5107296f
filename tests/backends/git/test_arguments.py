import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate_backends import ToolError
from callgate_backends.git.arguments import checked_ref, is_within, parts_of


@pytest.mark.parametrize("ref", ["HEAD", "HEAD~2^", "main", "feature/새-글", "v1.2.0+build", "a3f1c0d"])
def test_everyday_refs_pass(ref):
    assert checked_ref(ref) == ref


@settings(derandomize=True, max_examples=500)
@given(st.text("a-.:/~^{}@*! \n\0", max_size=6))
def test_what_passes_is_no_option_range_path_or_second_line(ref):
    try:
        checked_ref(ref)
    except ToolError:
        return
    assert ref[0] == "a"
    assert not any(mark in ref for mark in ("..", "^-", *":{@*! \n\0"))


@pytest.mark.parametrize("stored", ["../a", ".git/hooks/a", "a/.GIT/config", "/a", "a//b", "./.env", "a\nb", "\udcff"])
def test_a_crafted_commit_cannot_name_what_no_file_tool_could(stored):
    with pytest.raises(ToolError):
        parts_of(stored)


def test_a_folder_is_matched_by_whole_names_in_either_normal_form():
    assert is_within("e\u0301/a", "\u00e9")
    assert not is_within("site-other/a", "site")
