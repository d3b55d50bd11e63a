"""The flags and the output that the two benches share."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .scaler import Options


def setting(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is JSON or else a string."""
    key, has_value, value = text.partition("=")
    if not has_value:
        raise argparse.ArgumentTypeError(f"{text} is not KEY=VALUE")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def add_scaler_flags(parser: argparse.ArgumentParser) -> None:
    binary = os.environ.get("GPU_SCALER", "target/release/gpu-scaler")
    parser.add_argument("--binary", default=binary, help="[default: $GPU_SCALER, or target/release/gpu-scaler]")
    parser.add_argument("--pod-args", action="store_true", help="put --max-num-seqs in the pods' arguments")
    parser.set_defaults(trace=False, record=None, real_time=False)


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    add_scaler_flags(parser)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--record", type=Path, metavar="FILE", help="write each second's pods and gauges as JSON lines")
    parser.add_argument("--quiet", dest="trace", action="store_false", help="print the outcome alone")
    parser.set_defaults(trace=True)


def add_table_flags(parser: argparse.ArgumentParser, scenarios: Iterable[str], contenders: Iterable[str]) -> None:
    add_scaler_flags(parser)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], metavar="SEED")
    for flag, names in (("--scenarios", list(scenarios)), ("--contenders", list(contenders))):
        parser.add_argument(flag, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Also takes KEY=VALUE after a flag, which argparse alone refuses."""
    flags, rest = parser.parse_known_args()
    if unknown := [word for word in rest if word.startswith("-") or "=" not in word]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    flags.settings = dict([*flags.settings, *map(setting, rest)])
    return flags


def scaler_options(flags: argparse.Namespace) -> Options:
    if not (binary := shutil.which(flags.binary)):
        sys.exit(f"{flags.binary} is not a program; build gpu-scaler, and name it with --binary or $GPU_SCALER")
    return Options(Path(binary).resolve(), flags.pod_args, flags.trace, flags.record, flags.real_time)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|", flush=True)


def marked(text: object, misses: bool) -> str:
    return f"**{text}**" if misses else str(text)


def warn(message: str) -> None:
    print("warning:", message, file=sys.stderr, flush=True)
