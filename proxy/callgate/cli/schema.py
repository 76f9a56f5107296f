import click

from callgate.cli.options import shared_options


@click.command()
@shared_options
@click.argument("name", type=click.Choice(["config", "policy", "tests", "input"]))
def schema(name: str) -> None:
    """Print the JSON Schema of config.yaml, a policy file, a test file, or the input that rules read."""
    from callgate.workbench.schemas import schema_text

    click.echo(schema_text(name), nl=False)
