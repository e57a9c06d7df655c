"""How the demo looks in a terminal."""

import os
import sys
import textwrap

_WIDTH = 92


def _print(text: str, style: str = "0", indent: int = 0) -> None:
    text = textwrap.indent(text, " " * indent)
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(f"\033[{style}m{text}\033[0m" if coloured else text, flush=True)


def heading(title: str) -> None:
    _print(f"\n{title}\n{'-' * len(title)}", "1")


def say(prose: str) -> None:
    _print(textwrap.fill(prose, _WIDTH, break_on_hyphens=False))


def show_sql(script: str) -> None:
    _print(f"\n{script}\n", "36", indent=4)


def show_action(action: str) -> None:
    """Something that the demo does to a server."""
    _print(f"\n>>> {action}\n", "1;33", indent=2)


def show_finding(label: str, lines: list[str], *, right: bool) -> None:
    _print(f"{'ok' if right else 'WRONG':<6}{label}", "32" if right else "1;31", indent=2)
    _print("\n".join(lines or ["(nothing)"]), indent=10)


def show_error(text: str) -> None:
    _print(text.rstrip(), "1;31", indent=2)
