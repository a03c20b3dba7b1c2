"""The `sem-nerf` command. A subcommand's module is imported when it runs, to keep startup fast."""

from __future__ import annotations

import io
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence

from sem_nerf_ros.cli.arguments import create_parser
from sem_nerf_ros.core.errors import InputError

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 128 + signal.SIGINT
EXIT_BROKEN_PIPE = 128 + signal.SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 for success, 1 if `check` or `gpu` finds a problem, and 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Class names must be printable on a robot without a UTF-8 locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = create_parser().parse_args(argv)
        run_command = pkgutil.resolve_name(f"{__name__}.{arguments.handler}")
        exit_status = run_command(arguments) or 0
        sys.stdout.flush()
        return exit_status
    except BrokenPipeError:
        # As under `| head`. Redirecting stdout keeps the interpreter's final flush from failing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except (InputError, OSError) as error:
        print("sem-nerf:", *str(error).splitlines(), file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
