"""Tables as Markdown, which the site and JupyterLab both draw in the reader's theme."""

from collections.abc import Mapping

from IPython.display import Markdown, display


def show_table(rows: Mapping[str, Mapping[str, object]], corner: str = "") -> None:
    """Show {row name: {column name: value}}. Floats get three significant digits."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[corner, *columns], ["---"] * (len(columns) + 1)]
    lines += [[name, *(_text(row.get(c, "")) for c in columns)] for name, row in rows.items()]
    escaped = [[cell.replace("|", r"\|") for cell in line] for line in lines]
    display(Markdown("\n".join(f"| {' | '.join(line)} |" for line in escaped)))


def _text(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
