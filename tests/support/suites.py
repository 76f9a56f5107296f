"""Runs policy tests that are given as text."""

from callgate.config import Config
from callgate.workbench.suite import read_suite


def run_tests(policy, content, **settings):
    files = {"t.yaml": content if isinstance(content, bytes) else content.encode()}
    return list(read_suite(files, Config(**settings)).run(policy, {}))
