"""Matchers for text: globs, patterns, folders and networks."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unicodedata import normalize

from callgate.editable.document import Node
from callgate.policy.globs import compile_globs, compile_regexes, escape_glob, expand_braces
from callgate.policy.matchers.setting import Matcher, Setting, Verdict, texts_of
from callgate.policy.paths import RefusedValueError, is_under


def on_text(test: Callable[[str], Verdict], setting: Setting, spell: Callable[[str], str]) -> Matcher:
    def match_path(value: Any) -> Verdict:
        try:
            return test(spell(setting.path(value)))
        except RefusedValueError:
            return None

    if setting.is_path and not setting.is_normalised:
        return match_path
    return lambda value: test(spell(value)) if type(value) is str else None


def compile_glob(node: Node, setting: Setting) -> Matcher:
    globs = texts_of(node, setting)
    if setting.is_path:
        globs = [_path_glob(single, setting.base) for glob in globs for single in expand_braces(glob)]
    elif _is_lower_case(setting):
        globs = [glob.lower() for glob in globs]
    return on_text(compile_globs(map(setting.spell, globs)), setting, setting.spell)


def _path_glob(glob: str, base: str) -> str:
    """Spelt as paths are judged, or it would match nothing. A final slash means the folder and all in it."""
    if re.search(r"\\\w|^~|(^|/)\.\.(/|$)", glob):
        raise ValueError("no path holds a backslash or `..`, or starts with `~`")
    glob = re.sub(r"/(\.?/)+", "/", normalize("NFC", glob)).removeprefix("./")
    if base and not glob.startswith(("/", "**")):
        glob = f"{escape_glob(base.rstrip('/'))}/{glob}"
    return re.sub(r"(?<=.)/\Z", "/**", glob)


def _is_lower_case(setting: Setting) -> bool:
    """Hosts, schemes, extensions and header names are, and only their schemas have a pattern."""
    return "pattern" in setting.schema


def regex(*, whole: bool) -> Callable[[Node, Setting], Matcher]:
    def compile_regex(node: Node, setting: Setting) -> Matcher:
        patterns = [normalize("NFC", one) if setting.is_path else one for one in texts_of(node, setting)]
        ignore_case = setting.folds_case or _is_lower_case(setting)
        return on_text(compile_regexes(patterns, whole=whole, ignore_case=ignore_case), setting, str)

    return compile_regex


def containment(*, or_ancestor: bool) -> Callable[[Node, Setting], Matcher]:
    def compile_containment(node: Node, setting: Setting) -> Matcher:
        setting = replace(setting, is_path=True)
        try:
            folders = [setting.spell(setting.path(folder)) for folder in texts_of(node, setting)]
        except RefusedValueError as error:
            raise ValueError(f"a folder {error}") from None
        if any("*" in folder for folder in folders):
            raise ValueError("it takes folders, and `*` is for `glob`")
        absolute = [folder for folder in folders if folder.startswith("/")]
        relative = [folder for folder in folders if not folder.startswith("/")]

        def match(path: str) -> Verdict:
            comparable = absolute if path.startswith("/") else relative
            for folder in comparable:
                if is_under(path, folder) or (or_ancestor and is_under(folder, path)):
                    return True
            return False if comparable or not folders else None

        return on_text(match, setting, setting.spell)

    return compile_containment


def compile_cidr(node: Node, setting: Setting) -> Matcher:
    networks = [ipaddress.ip_network(network) for network in texts_of(node, setting)]

    def match(value: Any) -> Verdict:
        try:
            address = ipaddress.ip_address(value if type(value) is str else "")
        except ValueError:
            return None
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in network for network in networks)

    return match
