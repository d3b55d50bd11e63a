"""gpu-scaler on replicas that run vLLM's real scheduler."""

import argparse
import dataclasses
import gc
import json

from ..cli import add_run_flags, add_scaler_flags, add_table_flags, parse, scaler_options, setting
from .capacity import capacity
from .check import print_check
from .fleet import Fleet
from .loop import play_scaler
from .preview import print_cost, print_ranges
from .scenarios import SCENARIOS, Scenario
from .table import USUAL_SCENARIOS, print_table


def print_run(flags: argparse.Namespace) -> None:
    scenario = SCENARIOS[flags.scenario].changed(flags.settings)
    if flags.contender == "loadtest":
        for (prompt, output), phase in {(phase.prompt, phase.output): phase for phase in scenario.phases}.items():
            print(f"{prompt}/{output}:", json.dumps(capacity(scenario, phase, flags.seed, flags.scheduler)), flush=True)
        return
    fleet, start = Fleet(scenario, flags.seed, flags.scheduler), 0
    if flags.contender == "scaler":
        play_scaler(fleet, scaler_options(flags))
    else:
        fleet.play_until(scenario.seconds())
    for phase in scenario.phases if len(scenario.phases) > 1 else []:
        print(f"from {start} s:", json.dumps(dataclasses.asdict(fleet.outcome(start, start + phase.seconds))))
        start += phase.seconds
    totals = {"at_the_end": len(fleet.live()), "preemptions": sum(one.preemptions for one in fleet.engines.values())}
    print(json.dumps(dataclasses.asdict(fleet.outcome(0, fleet.now)) | totals))


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    commands = parser.add_subparsers(required=True)
    fields = [field.name for field in dataclasses.fields(Scenario)]

    table = commands.add_parser("table", help="print the table of scenarios and starts")
    add_table_flags(table, SCENARIOS, ["scaler", "fixed"])
    table.set_defaults(command=print_table, scenarios=USUAL_SCENARIOS)
    table.add_argument("--starts", type=int, nargs="+", default=[1, 4, 12], metavar="REPLICAS", help="of steady loads")
    table.add_argument("settings", nargs="*", type=setting, metavar="KEY=VALUE", help=", ".join(fields))

    run = commands.add_parser("run", help="play one scenario with one contender")
    run.set_defaults(command=print_run)
    run.add_argument("scenario", choices=SCENARIOS)
    run.add_argument("contender", choices=["scaler", "fixed", "loadtest"])
    run.add_argument("settings", nargs="*", type=setting, metavar="KEY=VALUE", help=", ".join(fields))
    add_run_flags(run)
    run.add_argument("--real-time", action="store_true", help="leave the scaler on the machine's own clock")

    check = commands.add_parser("check", help="compare what the scaler reads from a page with the scheduler's state")
    check.set_defaults(command=print_check, settings=[])
    add_scaler_flags(check)

    previews = commands.add_parser("preview", help="hold preview's ranges against closed loops; it needs Prometheus")
    previews.set_defaults(command=print_ranges, settings=[])
    add_scaler_flags(previews)
    previews.add_argument("--seed", type=int, default=1)
    previews.add_argument("--cost", dest="command", action="store_const", const=print_cost, help="time a week instead")

    schedulers = {"quick": "use a model of vLLM's scheduler", "every-step": "let no step skip vLLM's scheduler"}
    for command in (table, run, previews):
        for name, meaning in schedulers.items():
            command.add_argument(
                f"--{name}", dest="scheduler", action="store_const", const=name, default="real", help=meaning
            )
    flags = parse(parser)
    if unknown := flags.settings.keys() - fields:
        parser.error(f"a scenario has no {', '.join(unknown)}; it has {', '.join(fields)}")
    gc.freeze()
    gc.set_threshold(100_000)
    flags.command(flags)


main()
