"""Keeps the figures in docs/performance.md current. Each stands between `<!-- NAME -->` and `<!-- /NAME -->`."""

from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"
CHART = PAGE.parent / "images/performance.svg"


def rewrite(name: str, text: str, page: Path = PAGE) -> None:
    """Raises ValueError, and changes nothing, unless the page has the two markers."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = page.read_text().partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise ValueError(f"{page} needs the lines {opening} and {closing}.")
    page.write_text(f"{before}{opening}\n\n{text.strip()}\n\n{closing}{after}")
