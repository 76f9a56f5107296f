import json
import sys
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from callgate.cli.options import current_config, shared_options, wants_json
from callgate.cli.policy.printing import print_warnings

if TYPE_CHECKING:
    from callgate.workbench.outcomes import Outcome


@click.command()
@shared_options
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(exists=True, path_type=Path))
def test(paths: tuple[Path, ...]) -> None:
    """Run the YAML tests and Rego `test_` rules in policy-tests/, or in these files and folders."""
    from callgate.policy.load import load_policy, read_files
    from callgate.workbench.lint import warnings, warnings_for_tests
    from callgate.workbench.suite import read_suite

    config = current_config()
    files = read_files(config.policies)
    loaded = load_policy(files, config.opa, offline=True)
    places = paths or [folder for folder in [config.policy_tests] if folder.exists()]
    suite = read_suite(read_files(*places), config, with_policy_folder=not paths)
    outcomes = sorted((replace(one, judged=()) for one in suite.run(loaded, files)), key=lambda one: one.location)
    doubts = warnings(loaded, config) + warnings_for_tests(suite.cases, config)
    if not wants_json():
        print_warnings(doubts)
    failed = sum(bool(outcome.failure) for outcome in outcomes)
    ok = bool(outcomes) and not failed
    if wants_json():
        tests = [
            {"name": one.name, **vars(one.location), "passed": not one.failure, "message": one.failure}
            for one in outcomes
        ]
        totals = {"passed": len(outcomes) - failed, "failed": failed}
        report = {"ok": ok, "version": loaded.version, **totals, "tests": tests}
        click.echo(json.dumps({**report, "warnings": [doubt.as_json() for doubt in doubts]}))
    elif outcomes:
        _print_outcomes(outcomes)
        click.echo(f"{len(outcomes) - failed} passed, {failed} failed")
    else:
        click.echo(f"No tests were found in {', '.join(map(str, paths or [config.policy_tests]))}.", err=True)
    sys.exit(0 if ok else 1)


def _print_outcomes(outcomes: "list[Outcome]") -> None:
    for file, group in groupby(outcomes, key=lambda outcome: outcome.location.file):
        of_file = list(group)
        failures = [outcome for outcome in of_file if outcome.failure]
        mark = click.style("FAIL", fg="red") if failures else click.style("ok  ", fg="green")
        click.echo(f"{mark} {file} ({len(of_file) - len(failures)} of {len(of_file)})")
        for outcome in failures:
            click.echo(f"     {outcome.location}: {click.style(outcome.name, bold=True)}")
            click.echo("\n".join(f"       {line}" for line in outcome.failure.splitlines()))
