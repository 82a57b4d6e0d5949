"""Time Gradloom against PyTorch eager, torch.compile, jax.jit, ONNX Runtime and Numba."""

import argparse
from contextlib import closing
from pathlib import Path

from benchmarks.harness import machine, report
from benchmarks.harness.measure import OURS, Bench, Measurement, Settings
from benchmarks.row import PEERS
from benchmarks.sets import SETS, select
from benchmarks.sets.sweep import redrawn

ALL_PEERS = (*PEERS, "onnxruntime", "numba", "numpy", "scipy")
SYSTEMS = (*OURS, *ALL_PEERS)
COLD = ("gradloom", *ALL_PEERS)
SWEPT = ("core", "dense", "graphs", "own")


def main() -> None:
    parser = argument_parser()
    options = parser.parse_intermixed_args()
    try:
        chosen = select(options.patterns or (SWEPT if options.sweep else []))
        if options.sweep:
            chosen = {
                f"{name}, swept": redrawn(rows, options.sweep) for name, rows in chosen.items()
            }
    except LookupError as error:
        parser.error(str(error))
    if options.threads:
        machine.confine_to(options.threads)

    cold = () if options.quick else options.cold
    settings = Settings(options.systems, options.rounds, options.time_limit, options.quick, cold)
    measured: dict[str, list[Measurement]] = {}
    print(report.preamble(settings), flush=True)
    with closing(Bench(settings)) as bench:
        for name, rows in chosen.items():
            measured[name] = [bench.measure(row) for row in rows]
            print(report.markdown(name, measured[name]), flush=True)
            if options.json:
                options.json.write_text(report.as_json(measured))


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", help=f"a set ({', '.join(SETS)}) or part of a row's name")
    add("--systems", type=system_names, default=SYSTEMS, help=f"some of {','.join(SYSTEMS)}")
    add("--cold", type=system_names, default=COLD, help="whose first call to time")
    add("--sweep", type=seeds, metavar="SEEDS", help="draw each row afresh, from seeds like 1,2")
    add("--quick", action="store_true", help="skip cold starts, and time `ops` briefly")
    add("--threads", type=thread_count, help="default: every core")
    add("--rounds", type=positive, default=5, help="turns that each system takes on a row")
    add("--time-limit", type=positive, default=60, metavar="SECONDS", help="for one compilation")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    return parser


def system_names(text: str) -> tuple[str, ...]:
    names = tuple(text.split(","))
    if not set(names) <= set(SYSTEMS):
        raise argparse.ArgumentTypeError(f"choose from {','.join(SYSTEMS)}")
    return names


def seeds(text: str) -> list[int]:
    return [int(seed) for seed in text.split(",")]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def thread_count(text: str) -> int:
    if positive(text) > machine.cores():
        raise argparse.ArgumentTypeError(f"there are only {machine.cores()} cores")
    return int(text)


if __name__ == "__main__":
    main()
