"""What both commands share: flags that take _ or -, and turning a mistake into one message."""

import argparse
import io
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from care_eval.errors import UserError, describe_os_error, did_you_mean, unknown_name

Command = Callable[[argparse.Namespace], int | None]


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._commands: dict[str, argparse.ArgumentParser] = {}

    def add_subparsers(self, **options: Any) -> Any:
        action = super().add_subparsers(**options)
        self._commands = action.choices
        return action

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        arguments, unknown = self.parse_known_args(args, namespace)
        if unknown:
            command = self._commands.get(getattr(arguments, "command", ""), self)
            guess = did_you_mean(unknown[0].partition("=")[0], command._option_string_actions)
            raise UserError(f"unrecognized arguments: {' '.join(unknown)}.{guess} See `{command.prog} --help`.")
        return arguments

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            raise unknown_name(action.dest, str(value), map(str, action.choices))

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def flag(self, name: str, help: str, metavar: str | None = None, **options: Any) -> None:
        """A flag that can be spelt with _ or -. One that takes a list may be repeated."""
        spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
        if metavar is not None:
            options["metavar"] = metavar.removesuffix("...")
            options |= {"nargs": "+", "action": "extend"} if metavar.endswith("...") else {}
        self.add_argument(*spellings, help=help, **options)


def flags_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """As keywords for the Python API."""
    return {name: value for name, value in vars(arguments).items() if name not in ("command", "execute")}


def dispatch(parse: Callable[[], argparse.Namespace]) -> int:
    """A command's module is imported only when it runs, which keeps `--help` quick."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name with an accent must not cost the result on a terminal that knows only ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = parse()
        return arguments.execute(arguments) or 0
    except BrokenPipeError:
        return 1
    except (UserError, OSError) as error:
        print(f"error: {describe_os_error(error) if isinstance(error, OSError) else error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. What is stored is kept: run the same command to resume.", file=sys.stderr)
        return 130
