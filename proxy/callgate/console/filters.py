"""The filters of the templates.

visible       anything that an agent or an upstream wrote, as HTML
visible_text  the same as plain text, for a title or an attribute
sentence      a message, whose `backticks` mark names, as HTML
when          a time (seconds, or RFC 3339) in the config's zone
ago           "3 min ago" or "in 2 h", kept current by console.js
countdown     "9:41", ticking, and then "expired"
number        1,234
"""

import html
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from markupsafe import Markup

_NAME = re.compile(r"`([^`\n]+)`")
# Printable by their category, yet drawn as nothing: Unicode's other default ignorables, and three blanks.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef\u2800\ufffc\U0001d159]"
)
_UNITS = [(86_400, "d"), (3600, "h"), (60, "min")]


def visible(value: object) -> Markup:
    shown = _marked(html.escape(str.__str__(str(value))), '<span class="codepoint">{}</span>')
    # Neighbours share one mark, so that a long run of them stays cheap to draw.
    return Markup(f'<bdi class="verbatim" dir="ltr">{shown}</bdi>'.replace('</span><span class="codepoint">', " "))


def visible_text(value: object) -> str:
    return _marked(str(value), "⟨{}⟩")


def sentence(text: str) -> Markup:
    parts = enumerate(_NAME.split(text))
    return Markup().join(
        Markup("<code>{}</code>" if index % 2 else "{}").format(visible(part)) for index, part in parts
    )


def _marked(text: str, mark: str) -> str:
    unseen = {one for one in set(text) if not (one.isprintable() or one in "\n\t") or _BLANK.match(one)}
    return text.translate({ord(one): mark.format(f"U+{ord(one):04X}") for one in unseen}) if unseen else text


def relative(seconds_ahead: float) -> str:
    """console.js says it in the same way."""
    for size, unit in _UNITS:
        if count := int(abs(seconds_ahead) // size):
            return f"in {count} {unit}" if seconds_ahead > 0 else f"{count} {unit} ago"
    return "in under a minute" if seconds_ahead > 1 else "just now"


def time_left(seconds: float) -> str:
    if seconds <= 0:
        return "expired"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else relative(seconds).removeprefix("in ")


def filters(timezone: str, clock: Callable[[], float]) -> dict[str, Callable[..., Any]]:
    zone = ZoneInfo(timezone)

    def moment(time: float | str) -> datetime:
        return (
            datetime.fromisoformat(time).astimezone(zone)
            if isinstance(time, str)
            else datetime.fromtimestamp(time, zone)
        )

    def when(time: float | str, layout: str = "%Y-%m-%d %H:%M:%S %Z") -> Markup:
        at = moment(time)
        return Markup('<time datetime="{}">{}</time>').format(at.isoformat(timespec="seconds"), at.strftime(layout))

    def live(kind: str, say: Callable[[float], str]) -> Callable[[float | str], Markup]:
        def show(time: float | str) -> Markup:
            at, tag = moment(time), Markup('<time datetime="{}" title="{}" data-live="{}">{}</time>')
            return tag.format(at.isoformat(timespec="seconds"), f"{at:%F %T %Z}", kind, say(at.timestamp() - clock()))

        return show

    return {
        "visible": visible,
        "visible_text": visible_text,
        "sentence": sentence,
        "when": when,
        "ago": live("ago", relative),
        "countdown": live("countdown", time_left),
        "number": "{:,}".format,
    }
