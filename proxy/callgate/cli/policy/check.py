import json

import click

from callgate.cli.options import current_config, shared_options, wants_json
from callgate.cli.policy.printing import print_warnings


@click.command()
@shared_options
def check() -> None:
    """Load the config and the policy, and report all that is wrong with them."""
    from callgate.policy.load import load_policy, read_files
    from callgate.workbench.lint import warnings

    config = current_config()
    files = read_files(config.policies)
    loaded = load_policy(files, config.opa, offline=True)
    doubts, unchecked = warnings(loaded, config), bool(config.opa and loaded.rego.packages)
    counts = {"files": len(files), "rules": len(loaded.rules), "packages": len(loaded.rego.packages)}
    if wants_json():
        report = {"ok": True, "version": loaded.version, **counts, "warnings": [doubt.as_json() for doubt in doubts]}
        click.echo(json.dumps({**report, "unchecked_by_server": unchecked}))
        return
    print_warnings(doubts)
    summary = "files: {files}, YAML rules with the baseline's: {rules}, Rego packages: {packages}".format_map(counts)
    click.echo(f"Policy version {loaded.version} loads ({summary}).")
    if unchecked:
        click.echo("The OPA server has not checked the Rego. It does so when `callgate serve` loads the policy.")
