"""The options of `seqjax learn` for checkpoints, corpora on disk and clusters."""

import argparse
from pathlib import Path
from typing import Any

from seqjax.cli.options import number

PROCESS = "{process}"
"""In the name of the training file, this stands for the number of the process that reads it."""

# These decide the result, and are named as the user typed them when a checkpoint disagrees.
_DECISIVE = {"algorithm": "-a", "cost": "-c", "freq": "-f", "eta": "-e"} | {
    name: "--" + name.replace("_", "-")
    for name in ("l1_ratio", "learning_rate", "batch_size", "seed", "top_features", "partial")
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare them."""
    add = parser.add_argument_group(
        "scale",
        "Every visible device is used. In a cluster, each process takes a share of the sentences\n"
        f"of TRAIN, or a file of its own if the name holds {PROCESS}. Process 0 writes the model.",
    ).add_argument
    add("--checkpoint", metavar="FILE", help="save progress here, and resume from it if it exists")
    add("--checkpoint-every", type=number(float, 0), metavar="SECONDS", help="between saves (60)")
    add("--on-disk", metavar="FOLDER", help="keep the encoded corpus there, not in memory")
    add("--distributed", action="store_true", help="join the job that Slurm or mpirun started")
    add("--coordinator", metavar="HOST:PORT", help="or join here, where process 0 listens")
    add("--num-processes", type=number(int, 1), metavar="N", help="how many join")
    add("--process-id", type=number(int, 0), metavar="I", help="this one's number, from 0")


def join(args: argparse.Namespace) -> None:
    """Join the other processes, if the options say that there are any."""
    layout = {"num_processes": args.num_processes, "process_id": args.process_id}
    if args.distributed or any(x is not None for x in (args.coordinator, *layout.values())):
        from seqjax import scale

        scale.join(args.coordinator, **layout)
    elif PROCESS in args.files[-2]:
        raise ValueError(f"{PROCESS} stands for a cluster's process; pass --distributed too")


def writes() -> bool:
    """Whether this is the process that prints the log and writes the model."""
    from seqjax.batching import pooling

    return pooling.own_part() == 0


def checkpoint(args: argparse.Namespace) -> Any:
    """Return the `optimize.Checkpoint` that the options ask for, or None."""
    from seqjax.optimize import Checkpoint

    if args.checkpoint is None:
        return None
    if writes() and Path(args.checkpoint).exists():
        print(f"Resuming from {args.checkpoint}", flush=True)
    every = Checkpoint.every if args.checkpoint_every is None else args.checkpoint_every
    about = {flag: getattr(args, name) for name, flag in _DECISIVE.items()}
    about |= {"--on-disk": args.on_disk is not None}
    about |= {"-m": args.maxiter} if args.algorithm in ("SGD", "ADAM") else {}  # for the schedule
    return Checkpoint(args.checkpoint, every=every, about=about)
