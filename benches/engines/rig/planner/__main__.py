"""gpu-scaler against its peers, in NVIDIA Dynamo's offline replay."""

import argparse
import json
import math
import os
from pathlib import Path

from ..cli import add_run_flags, add_table_flags, parse, scaler_options, setting
from ..hpa import TOLERANCE
from . import pools
from .policy import play_scaler
from .scenarios import CONVERSATION, SCENARIOS
from .table import ROWS, print_table
from .trial import PEERS, Trial


def print_run(flags: argparse.Namespace) -> None:
    trial = Trial(SCENARIOS[flags.scenario], flags.traces, flags.seed, flags.minutes, flags.start, flags.tolerance)
    if flags.contender == "scaler":
        outcome = play_scaler(trial, scaler_options(flags), flags.settings)
    else:
        outcome = PEERS[flags.contender](trial, **flags.settings)
    print(json.dumps(outcome))


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    commands = parser.add_subparsers(required=True)

    table = commands.add_parser("table", help="print the table of contenders and scenarios")
    table.set_defaults(command=print_table)
    add_table_flags(table, SCENARIOS, ROWS)
    table.add_argument("settings", nargs="*", type=setting, metavar="KEY=VALUE", help="keys of the scaler's trigger")

    run = commands.add_parser("run", help="play one scenario with one contender")
    run.set_defaults(command=print_run)
    run.add_argument("scenario", choices=SCENARIOS)
    run.add_argument("contender", choices=["scaler", *PEERS])
    run.add_argument("settings", nargs="*", type=setting, metavar="KEY=VALUE")
    add_run_flags(run)
    run.add_argument("--start", type=int, help="the replicas to begin with [default: 80%% full]")
    run.add_argument("--tolerance", type=float, default=TOLERANCE, help="the HPA's")

    apart = commands.add_parser("pools", help="print the table for a prefill and a decode pool")
    apart.set_defaults(command=pools.print_table, settings=[])
    add_table_flags(apart, pools.SCENARIOS, pools.ROWS)
    apart.add_argument("--trace", action="store_true", help="print each sync of the two HPAs, and each outcome")

    for command in (table, run, apart):
        traces = os.environ.get("GPU_SCALER_TRACES")
        command.add_argument("--traces", type=Path, default=traces, help="their folder [default: $GPU_SCALER_TRACES]")
        command.add_argument("--minutes", type=float, default=math.inf, help="play only the start of a scenario")
    flags = parse(parser)
    if not flags.traces or not (flags.traces / CONVERSATION).exists():
        parser.error(f"name the folder that has {CONVERSATION} with --traces or $GPU_SCALER_TRACES")
    flags.command(flags)


main()
