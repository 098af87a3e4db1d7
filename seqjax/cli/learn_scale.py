"""Checkpoints and clusters in `seqjax learn`."""

import argparse
from pathlib import Path

from seqjax import scale
from seqjax.batching import pooling
from seqjax.cli.learn_arguments import PROCESS, entry, flag
from seqjax.optimize import Checkpoint

# These decide the result, and are named as the user typed them when a checkpoint disagrees.
_DECISIVE = {"algorithm": "-a", "cost": "-c", "freq": "-f", "eta": "-e"} | {
    name: flag(name)
    for name in ("l1_ratio", "learning_rate", "batch_size", "seed", "top_features", "partial")
}


def join(args: argparse.Namespace) -> None:
    """Join the other processes, if the options say that there are any."""
    layout = {"num_processes": args.num_processes, "process_id": args.process_id}
    if args.distributed or any(x is not None for x in (args.coordinator, *layout.values())):
        scale.join(args.coordinator, **layout)
    elif PROCESS in args.files[-2]:
        raise ValueError(f"{PROCESS} stands for a cluster's process; pass --distributed too")


def writes() -> bool:
    """Whether this is the process that prints the log and writes the model."""
    return pooling.own_part() == 0


def checkpoint(args: argparse.Namespace) -> Checkpoint | None:
    """Return the `optimize.Checkpoint` that the options ask for, or None."""
    if args.checkpoint is None:
        return None
    if writes() and Path(args.checkpoint).exists():
        print(f"Resuming from {args.checkpoint}", flush=True)
    every = Checkpoint.every if args.checkpoint_every is None else args.checkpoint_every
    about = {typed: getattr(args, name) for name, typed in _DECISIVE.items()}
    about |= {"--on-disk": args.on_disk is not None}
    if "epochs" in entry(args).options:  # its schedule depends on their number
        about["-m"] = args.maxiter
    return Checkpoint(args.checkpoint, every=every, about=about)
