"""How every command starts and ends."""

import sys
from collections.abc import Callable
from typing import NoReturn

from rig.errors import RigError
from rig.processes import unwind_on_signals


def run_command(main: Callable[[], int]) -> NoReturn:
    """Exits with `main`'s status, or with a plain message if it is interrupted or cannot set up."""
    unwind_on_signals()
    try:
        status = main()
    except RigError as error:
        print(f"error: {error}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        status = 130
    sys.exit(status)
