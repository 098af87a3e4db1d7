"""The processes of one fit: joining them, adding their arrays, and sharing their failures.

All of it is an all-reduce over a mesh with one device of each process, so that the shapes of the
data, and the number of devices, may differ between processes. Alone, nothing is sent.
"""

import atexit
import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import UInt8

Tree = Any

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_lone_failures: list[BaseException] = []  # after any of these, the processes cannot end together


def join(
    coordinator: str | None = None,
    *,
    num_processes: int | None = None,
    process_id: int | None = None,
    timeout: int = 60,
) -> None:
    """Join the other processes through `jax.distributed`, before any other use of JAX.

    Every fit that follows runs in all of them, each passing its own part of the data. What is not
    given here is read from the variables of Slurm, Open MPI, Kubernetes or Cloud TPU.
    Under Slurm or Open MPI, JAX gives a process one GPU, unless `JAX_LOCAL_DEVICE_IDS` lists more.

    Args:
        coordinator: `HOST:PORT`, where process 0 is to listen.
        num_processes: How many there are.
        process_id: This one's number, from 0.
        timeout: The seconds of silence after which a process counts as dead. They have five times
            as long to start.
    """
    host, _, port = (coordinator or "").rpartition(":")
    if coordinator is not None and not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"the coordinator is {coordinator!r}; give HOST:PORT, as in node0:7000")
    if num_processes is not None and not 0 <= (process_id or 0) < num_processes:
        raise ValueError(
            f"there is no process {process_id or 0} among {num_processes}; number them from 0"
        )
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    bind = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS")
    try:
        jax.distributed.initialize(
            coordinator,
            num_processes,
            process_id,
            # JAX would listen on every interface, even for a job that stays on this machine.
            coordinator_bind_address=bind or (coordinator if host in _LOOPBACK else None),
            initialization_timeout=5 * timeout,
            heartbeat_timeout_seconds=timeout,
            shutdown_timeout_seconds=5 * timeout,
        )
    except ValueError as error:
        raise ValueError(
            f"cannot tell the cluster's layout ({error}); give the coordinator, the number of "
            "processes and the process id, or start under srun or mpirun"
        ) from None
    except jax.errors.JaxRuntimeError as error:
        raise ConnectionError(f"cannot join the other processes ({_brief(error)})") from None
    atexit.register(_leave)
    gather(None)  # the first exchange connects them, and has a far shorter timeout than later ones


def alone() -> bool:
    """Whether this is the only process."""
    return jax.process_count() == 1


def count() -> int:
    """Return how many processes there are."""
    return jax.process_count()


def index() -> int:
    """Return this process's number, from 0."""
    return jax.process_index()


def is_first() -> bool:
    """Whether this is the process that writes."""
    return jax.process_index() == 0


def add(tree: Tree) -> Tree:
    """Return the sum of every process's arrays, which have the same shapes in all."""
    if alone():
        return tree
    firsts = {device.process_index: device for device in reversed(jax.devices())}
    mesh = Mesh(np.array([firsts[number] for number in sorted(firsts)]), ("processes",))
    own = firsts[jax.process_index()]

    def stacked(leaf: Any) -> jax.Array:
        return jax.make_array_from_single_device_arrays(
            (mesh.size, *np.shape(leaf)),
            NamedSharding(mesh, PartitionSpec("processes")),
            [jax.device_put(leaf[None], own)],
        )

    try:
        sums = jax.block_until_ready(_all_reduce(mesh)(jax.tree.map(stacked, tree)))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        lost = ConnectionError(f"lost contact with another process ({_brief(error)})")
        _lone_failures.append(lost)
        raise _known_to_all(lost) from None
    return jax.tree.map(lambda leaf: leaf.addressable_data(0), sums)


def gather(value: Any) -> list[Any]:
    """Return every process's value, in their order. It travels as JSON."""
    if alone():
        return [value]
    return [json.loads(part.tobytes()) for part in gather_bytes(json.dumps(value).encode())]


def gather_bytes(content: Any, *, failed: bool = False) -> list[UInt8[np.ndarray, " bytes"]]:
    """Return every process's bytes; or raise, if one of them sent an error."""
    own, content = jax.process_index(), np.frombuffer(content, np.uint8)
    header = np.zeros((2, jax.process_count()), np.int64)
    header[:, own] = len(content), failed
    sizes, failures = _merged(header)
    ends = np.cumsum(sizes)
    everything = np.zeros(1 << max(int(ends[-1]).bit_length(), 12), np.uint8)  # few shapes
    everything[ends[own] - len(content) : ends[own]] = content
    parts = np.split(_merged(everything), ends)[:-1]
    if failures.any() and not failed:
        number = failures.argmax()
        raise _known_to_all(ValueError(f"in process {number}: {parts[number].tobytes().decode()}"))
    return parts


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Make an error in one process an error in all, which would otherwise wait for it for ever.

    Every exchange begins with `gather_bytes`, so the others get the error at their next one.
    """
    try:
        yield
    except Exception as error:
        if not alone() and not _is_known_to_all(error):
            with contextlib.suppress(ConnectionError):
                gather_bytes(str(error).encode(errors="replace"), failed=True)
            _known_to_all(error)
        raise
    except BaseException as error:  # an interrupt may have come in the middle of an exchange
        _lone_failures.extend([] if alone() else [error])
        raise
    gather(None)


def _leave() -> None:
    """After a failure of this process alone, exit at once; JAX would wait for the others."""
    uncaught = getattr(sys, "last_value", None)
    if _lone_failures or (uncaught is not None and not _is_known_to_all(uncaught)):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)


def _is_known_to_all(error: BaseException | None) -> bool:
    return error is not None and (
        hasattr(error, "known_to_all") or _is_known_to_all(error.__context__)
    )


def _known_to_all(error: Exception) -> Exception:
    vars(error)["known_to_all"] = True
    return error


def _merged(array: np.ndarray) -> np.ndarray:
    """Combine arrays in which each byte is zero in all processes but one."""
    return np.asarray(add(array.view(np.uint32))).view(array.dtype)


@functools.cache
def _all_reduce(mesh: Mesh) -> Any:
    def sums(tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: leaf.sum(0, dtype=leaf.dtype), tree)

    return jax.jit(sums, out_shardings=NamedSharding(mesh, PartitionSpec()))


def _brief(error: Exception) -> str:
    return str(error).partition("\n")[0][-160:]
