"""A row is a function of a site and a size. It does the work once, times one part of it, and checks the reply."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from benchmarks.load import WrongAnswerError

Json = dict[str, Any]
Work = TypeVar("Work", bound=Callable[..., None])


class Row(NamedTuple):
    title: str
    size: int  # the usual one, or 0 if the work has none
    unit: str
    work: Callable[..., None]


@dataclass
class Group:
    name: str
    title: str
    backends: list[str] = field(default_factory=list)
    site: str = ""  # if it shares one with other groups
    rows: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.site = self.site or self.name

    def row(self, title: str, size: int = 0, unit: str = "") -> Callable[[Work], Work]:
        def add(work: Work) -> Work:
            self.rows.append(Row(title, size, unit, work))
            return work

        return add


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongAnswerError(f"{found!r:.600} came in place of {wanted!r:.200}.")


def expect_in(part: str, text: str) -> None:
    if part not in text:
        raise WrongAnswerError(f"{part!r} is not in {text!r:.600}.")


def text_of(characters: int) -> str:
    line = 'A line of a note, with "quotes" and one word of 한국어.\n'
    return (line * (characters // len(line) + 1))[:characters]
