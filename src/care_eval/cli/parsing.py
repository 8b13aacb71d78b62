"""What `care-eval` and `pb` share: flags that take _ or -, and turning a mistake into one message."""

import argparse
import io
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from care_eval.errors import UserError, describe_os_error, did_you_mean, unknown_name
from care_eval.planning.options import WorkflowOptions, leaves

#: It takes the flags that have a value as keywords, and may return an exit status.
Command = Callable[..., int | None]


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._subparsers_action: Any = None
        self.commands: dict[str, Parser] = {}

    def command(self, name: str, execute: Command, summary: str) -> "Parser":
        if self._subparsers_action is None:
            self._subparsers_action = self.add_subparsers(dest="command", required=True, metavar="COMMAND")
        self.commands[name] = self._subparsers_action.add_parser(name, help=summary, description=summary)
        self.commands[name].set_defaults(execute=execute)
        return self.commands[name]

    def flag(self, name: str, help: str, metavar: str = "", **options: Any) -> None:
        """Without a `metavar` it is a switch. `N...` takes a list and may be repeated, and `[N]` may stand alone."""
        shape: dict[str, Any] = {}
        if not metavar:
            shape = {"action": "store_true"}
        elif metavar.endswith("..."):
            shape = {"nargs": "+", "action": "extend"}
        elif metavar.startswith("["):
            shape = {"nargs": "?", "const": True}
        if metavar and "choices" not in options:
            shape["metavar"] = metavar.removesuffix("...").strip("[]")
        if options.get("default"):
            help += f" (default {options['default']})"
        spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
        self.add_argument(*spellings, help=help, **shape | options)

    def options(self, model: type[WorkflowOptions], *names: str, **special: dict[str, Any]) -> None:
        """A flag for each of the model's options, or for those named. `special` has argparse's keywords, by flag."""
        shared_last = sorted(model.model_fields, key=lambda name: name in WorkflowOptions.model_fields)
        for name in names or shared_last:
            metavar, parts = model.option(name).metavar, leaves(model.annotation(name))
            reading: dict[str, Any] = {}
            if words := [part for part in parts if isinstance(part, str)]:
                reading = {"choices": words}
            elif int in parts or float in parts:
                reading = {"type": float if float in parts else int}
            self.flag(name, model.meaning(name), metavar, **special.get(name, reading))

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        arguments, unknown = self.parse_known_args(args, namespace)
        if unknown:
            command = self.commands.get(getattr(arguments, "command", ""), self)
            guess = did_you_mean(unknown[0].partition("=")[0], command._option_string_actions)
            raise UserError(f"unrecognized arguments: {' '.join(unknown)}.{guess} See `{command.prog} --help`.")
        return arguments

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            raise unknown_name(action.dest, str(value), map(str, action.choices))

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def key_values(texts: Iterable[str], flag: str, split: Callable[[str, str], Any] = str.partition) -> dict[str, str]:
    pairs = {}
    for text in texts:
        if "=" not in text:
            raise UserError(f"--{flag} takes KEY=VALUE, not {text!r}.")
        key, _, value = split(text, "=")
        pairs[key.strip()] = value.strip()
    return pairs


def printable(line: str) -> str:
    """Text from a file or a model could otherwise add lines to the output, or steer the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)


def dispatch(parse: Callable[[], argparse.Namespace]) -> int:
    """Runs the command that the arguments name, and gives the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name with an accent must not cost the result on a terminal that knows only ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        given = {name: value for name, value in vars(parse()).items() if value is not None and name != "command"}
        return given.pop("execute")(**given) or 0
    except BrokenPipeError:
        return 1
    except (UserError, OSError) as error:
        print(f"error: {describe_os_error(error) if isinstance(error, OSError) else error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. What is stored is kept: run the same command to resume.", file=sys.stderr)
        return 130
