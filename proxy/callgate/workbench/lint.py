"""What loads, but looks like a mistake beside this config. One policy may serve several, so these are warnings."""

from collections.abc import Collection, Iterator, Mapping

from callgate.config import Config
from callgate.editable.document import Node
from callgate.editable.problems import Problem, suggest
from callgate.editable.yaml_reader import read_yaml
from callgate.policy.builtin_tools import BACKENDS
from callgate.policy.load import rego_files


def warnings(policy_files: Mapping[str, bytes], config: Config) -> list[Problem]:
    known: dict[str, Collection[str]] = {"upstream": config.upstreams, "backend": BACKENDS, "site": config.sites}
    found = []
    for path in policy_files.keys() - rego_files(policy_files).keys():
        for holder in _holders_of_names(read_yaml(path, policy_files[path]).root):
            for key, names in known.items():
                for name in (holder[key]["in"] if "in" in holder[key] else holder[key]).members():
                    if isinstance(name.value, str) and name.value and name.value not in names:
                        message = f"The config has no {key} `{name.value}`, so this matches nothing."
                        found.append(Problem(name.location, message, suggest(name.value, names) or "Check it."))
            found += _misplaced_paths(holder)
    return sorted(found)


def _misplaced_paths(clause: Node) -> Iterator[Problem]:
    """An upstream's paths are absolute and a backend's are not, so one written the other way is never met."""
    for operand in _path_operands(clause["facts.paths"]):
        if clause["upstream"].value and not operand.value.startswith(("/", "**", "{")):
            message = f"An upstream's paths are absolute, so none is `{operand.value}`."
            yield Problem(operand.location, message, "Start it with `/`, or a glob with `**/`.")
        elif clause["backend"].value and operand.value.startswith("/"):
            message = f"A backend's paths start at the site's root, so none is `{operand.value}`."
            yield Problem(operand.location, message, "Remove the first `/`.")


def _path_operands(matcher: Node) -> Iterator[Node]:
    for name, operand in matcher.entries():
        if name in ("any", "all", "not", "in", "glob", "under", "overlaps"):
            yield from (member for member in operand.members() if isinstance(member.value, str))
            yield from _path_operands(operand)


def _holders_of_names(root: Node) -> Iterator[Node]:
    yield from root["tools"].members()
    for rule in root["rules"].members():
        yield from rule["when"].members()
        yield from rule["unless"].members()
