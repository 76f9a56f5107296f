import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup

from callgate.console.filters import filters, sentence, visible, visible_text
from tests.support.deployment import NOON


@pytest.mark.parametrize("point", [0, 0xD, 0x1B, 0xA0, 0xAD, 0x200B, 0x202E, 0x2066, 0x3164, 0xD800, 0xFE0F, 0xE0041])
def test_what_cannot_be_seen_is_marked(point):
    assert f'a<span class="codepoint">U+{point:04X}</span>b' in visible(f"a{chr(point)}b")
    assert visible_text(f"a{chr(point)}b") == f"a⟨U+{point:04X}⟩b"


def test_ordinary_text_of_any_script_is_left_alone():
    assert visible_text("café 한국어 שלום 🙂\n\tx") == "café 한국어 שלום 🙂\n\tx"


def test_markup_is_text_too():
    assert "&lt;b&gt;" in visible(Markup("<b>"))


def test_a_message_shows_its_names_as_code_and_loses_no_lone_backtick():
    shown = re.sub("</?bdi[^>]*>", "", sentence("No `<b>`, nor ` that."))
    assert shown == "No <code>&lt;b&gt;</code>, nor ` that."


@given(st.text() | st.text("<>&\"'/ \u202e\u200bspanU+"))
def test_nothing_is_lost_and_nothing_becomes_markup(text):
    inner = visible(text).removeprefix('<bdi class="verbatim" dir="ltr">').removesuffix("</bdi>")
    pieces = re.split(r'<span class="codepoint">([U+0-9A-F ]+)</span>', str(inner))
    assert not re.search("[<>\"']", "".join(pieces))
    pieces[::2] = map(html.unescape, pieces[::2])
    pieces[1::2] = ["".join(chr(int(point[2:], 16)) for point in run.split()) for run in pieces[1::2]]
    assert "".join(pieces) == text


@pytest.mark.parametrize(
    ("name", "time", "shown"),
    [
        ("when", NOON, "2027-03-01 12:00:00 KST"),
        ("when", "2027-03-01T03:00:00.000Z", "2027-03-01 12:00:00 KST"),
        ("ago", NOON - 5, "just now"),
        ("ago", NOON - 190, "3 min ago"),
        ("ago", NOON + 7300, "in 2 h"),
        ("countdown", NOON + 545, "9:05"),
        ("countdown", NOON, "expired"),
    ],
)
def test_times(name, time, shown):
    assert filters("Asia/Seoul", lambda: NOON)[name](time).striptags() == shown
