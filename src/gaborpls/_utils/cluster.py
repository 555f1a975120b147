"""All calls to Dask: connecting, broadcasting values, and submitting chunks and shards."""

import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from gaborpls.errors import InputError, import_extra


@dataclass(frozen=True)
class PickledPayload:
    """Makes a value opaque to Dask, which would search its lists for tasks and misalign its arrays."""

    value: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_payload, (pickle.dumps(self.value, protocol=4),)


def _unpickle_payload(data: bytes) -> PickledPayload:
    return PickledPayload(pickle.loads(data))


def connect_client(address: str) -> Any:
    """Return a `distributed.Client` once the scheduler at `address` has a worker."""
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
        client.wait_for_workers(1, timeout=60)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler with workers responds at {address}. Check the address."
        ) from error
    return client


class Cluster:
    """The operations that the package runs through a `distributed.Client`."""

    def __init__(self, client: Any) -> None:
        if not hasattr(client, "submit"):
            raise InputError(f"client must be a distributed.Client, not {client!r}; use Client(address)")
        self._client = client

    def count_threads(self) -> int:
        return max(int(sum(self._client.nthreads().values())), 1)

    @contextmanager
    def broadcast_value(self, value: object) -> Iterator[str]:
        """Send `value` once to each current and future worker. Yields its name for `submit_chunk`."""
        name = f"gaborpls-{uuid4().hex}"
        plugin = import_extra("distributed", "dask").WorkerPlugin()
        plugin.payload = PickledPayload(value)
        self._client.register_plugin(plugin, name=name)
        try:
            with _ignore_large_graph_warning():
                yield name
        finally:
            self._client.unregister_worker_plugin(name)

    def submit_chunk[R](self, function: Callable[..., R], shared_name: str, chunk: object) -> Callable[[], R]:
        """Start a chunk function, and return a function that waits for its result."""
        future = self._client.submit(_run_chunk, function, shared_name, PickledPayload(chunk), pure=False)
        return lambda: future.result().value

    def create_shard(self, factory: Callable[..., object], *arguments: object) -> Any:
        """Keep `factory(*arguments)` on a worker, and return its handle for `map_shards`."""
        with _ignore_large_graph_warning():
            return self._client.submit(_call_factory, factory, PickledPayload(arguments), pure=False)

    def map_shards[R](self, function: Callable[..., R], shards: Iterable[Any], *arguments: object) -> list[R]:
        """Return `function(shard, *arguments)` for each shard, computed on the worker that holds it."""
        with _ignore_large_graph_warning():
            futures = [self._client.submit(function, shard, *arguments, pure=False) for shard in shards]
        return list(self._client.gather(futures))


@contextmanager
def _ignore_large_graph_warning() -> Iterator[None]:
    """Tasks contain their data deliberately, so that Dask can rerun them after a worker fails."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _run_chunk(function: Callable[..., Any], shared_name: str, chunk: PickledPayload) -> PickledPayload:
    """Each worker thread runs its own chunks, so `n_jobs` is 1."""
    worker = import_extra("distributed", "dask").get_worker()
    shared = worker.plugins[shared_name].payload.value
    return PickledPayload(function(shared, chunk.value, 1))


def _call_factory(factory: Callable[..., object], arguments: PickledPayload) -> object:
    return factory(*arguments.value)
