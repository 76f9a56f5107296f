"""How the `policy` commands speak."""

import click

from callgate.editable.problems import Problem


def print_warnings(doubts: list[Problem]) -> None:
    for doubt in doubts:
        click.echo(f"warning: {doubt}", err=True)
