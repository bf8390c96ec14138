"""Markdown tables, the output format of every benchmark."""


def format_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def format_header(*headings: str) -> str:
    return f"{format_row(*headings)}\n{'|---' * len(headings)}|"


def print_header(*headings: str) -> None:
    """Start a table, after a blank line that ends any previous one."""
    print(f"\n{format_header(*headings)}", flush=True)


def print_row(*cells: object) -> None:
    print(format_row(*cells), flush=True)
