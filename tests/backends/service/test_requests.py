from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st
from pyreqwest.http import Url

from callgate_backends import ToolError
from callgate_backends.service.requests import redirect_target, target_of

PIECES = [
    "/",
    "/",
    "\\",
    "@",
    ":",
    ".",
    "..",
    "%2e",
    "%2f",
    "?",
    "#",
    " ",
    "\t",
    "é",
    "a",
    "http://",
    "localhost:80",
    "[",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@settings(max_examples=500)
@given(TEXTS)
def test_the_http_client_reads_a_target_as_it_is_written(text):
    targets = [redirect_target(text, "/a/b", "127.0.0.1", 80)]
    with suppress(ToolError):
        targets.append(target_of(f"/{text}"))
    for target in filter(None, targets):
        assert str(Url(f"http://127.0.0.1:3000{target}")) == f"http://127.0.0.1:3000{target}"
