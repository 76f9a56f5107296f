"""What is asked, of which setup, by how many callers. A new workload is one generator and one row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from random import Random

from benchmarks.load import Question
from benchmarks.upstream import LARGE_NOTE, MANY_TOOLS, NOTE, PROGRESS_STEPS, Json, answer_to

SUBJECTS = ("upstream", "forwarder", "callgate", "fastmcp")
_ALONE = ("callgate",)
_FOLDERS = ["docs", "src/billing", "src/web/components", "회의록", "tests/data/2027"]
_SITE_FILES = 500


@dataclass(frozen=True)
class Workload:
    title: str
    questions: Callable[[Random, Path], Iterator[Question]]  # endless; the path is the site's root
    setup: str = "modern"  # or legacy, large, stdio
    callers: int = 32
    subjects: tuple[str, ...] = SUBJECTS
    first_calls: int = 64  # untimed, before the first round


def _path(random: Random) -> str:
    return f"/srv/project/{random.choice(_FOLDERS)}/note-{random.getrandbits(32):x}.{random.choice(['md', 'py'])}"


def _read_arguments(random: Random) -> Json:
    return {"path": _path(random), "offset": random.randrange(10_000), "limit": random.randint(1, 500)}


def _says(text: str) -> Callable[[Json], bool]:
    return lambda result: [part.get("text") for part in result["content"]] == [text]


def _call(tool: str, arguments: Json) -> Question:
    return Question("tools/call", {"name": tool, "arguments": arguments}, _says(answer_to(tool, arguments)))


def _reads(tools: list[str], random: Random, _root: Path) -> Iterator[Question]:
    for tool in cycle(random.sample(tools, len(tools))):
        yield _call(tool, _read_arguments(random))


def _writes(content: str, random: Random, _root: Path) -> Iterator[Question]:
    while True:
        yield _call("write_note", {"path": _path(random), "content": f"{random.random()}\n{content}"})


def _comparisons(random: Random, _root: Path) -> Iterator[Question]:
    while True:
        yield _call("compare_notes", {"path": _path(random), "other": _path(random)})


def _streamed_reads(random: Random, root: Path) -> Iterator[Question]:
    for question in _reads(["read_with_progress"], random, root):
        question.params["_meta"] = {"progressToken": random.getrandbits(31)}
        question.notifications = PROGRESS_STEPS
        yield question


def _lists(_random: Random, _root: Path) -> Iterator[Question]:
    """The first page: the files backend's few tools push as many of the upstream's to a second."""
    while True:
        yield Question("tools/list", {}, lambda result: len({tool["name"] for tool in result["tools"]}) == 1000)


def _file_reads(random: Random, root: Path) -> Iterator[Question]:
    (root / "read").mkdir(parents=True, exist_ok=True)
    for number in range(_SITE_FILES):
        (root / f"read/{number}.md").write_bytes(f"{number}\n{NOTE}".encode())
    while True:
        number = random.randrange(_SITE_FILES)
        params = {"name": "read_file", "arguments": {"path": f"read/{number}.md"}}
        yield Question("tools/call", params, _says(f"{number}\n{NOTE}"))


def _file_writes(random: Random, root: Path) -> Iterator[Question]:
    def is_stored(path: str, content: str, _result: Json) -> bool:
        return (root / path).read_bytes() == content.encode()

    for number in cycle(range(_SITE_FILES)):
        path, content = f"written/{number}.md", f"{random.random()}\n{NOTE}"
        params = {"name": "write_file", "arguments": {"path": path, "content": content}}
        yield Question("tools/call", params, partial(is_stored, path, content))


_READS = partial(_reads, ["read_note"])
WORKLOADS = {
    "read": Workload("Read", _READS),
    "read-legacy": Workload("Read, legacy era", _READS, "legacy"),
    "read-1": Workload("Read", _READS, callers=1),
    "read-legacy-1": Workload("Read, legacy era", _READS, "legacy", callers=1),
    "write": Workload("Logged write", partial(_writes, NOTE)),
    "large-argument": Workload("2 MB argument, logged", partial(_writes, LARGE_NOTE), callers=1, first_calls=4),
    "large-result": Workload("2 MB result", partial(_reads, ["read_large_note"]), callers=1, first_calls=4),
    "large-policy": Workload("Read, 5,000 rules, 1,000 tools", partial(_reads, MANY_TOOLS), "large", first_calls=1000),
    "rego": Workload("Read judged by Rego", _comparisons, subjects=_ALONE),
    "shadow": Workload("Read that a shadow rule would deny", _READS, "shadow", subjects=_ALONE),
    "recorded": Workload("Read, with recording on", _READS, "recorded", subjects=_ALONE),
    "counted": Workload("Read, with metrics on", _READS, "counted", subjects=_ALONE),
    "traced": Workload("Read, with every call traced", _READS, "traced", subjects=_ALONE),
    "sse": Workload("Read, SSE reply of 4 events", _streamed_reads, subjects=_ALONE),
    "stdio": Workload("Read, stdio upstream", _READS, "stdio", subjects=_ALONE),
    "list": Workload("`tools/list` of 1,000 tools", _lists, "large", callers=1, subjects=_ALONE, first_calls=4),
    "file-read": Workload("`read_file`", _file_reads, subjects=_ALONE),
    "file-write": Workload("`write_file`", _file_writes, subjects=_ALONE),
}
