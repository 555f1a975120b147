"""Executors that run chunk functions on local threads or on a Dask cluster.

A chunk function is `function(shared, chunk, n_jobs)`. `shared`, such as a model, is the same for every chunk.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

from gaborpls._utils.cluster import Cluster
from gaborpls._utils.threads import get_thread_count, serial_blas

type ChunkFunction[S, C, R] = Callable[[S, C, int | None], R]


class ChunkExecutor(ABC):
    """Maps a function over chunks. `n_jobs` is the thread count for the work that stays in this process."""

    chunk_scale: int = 1  # factor by which chunks must grow to amortize the overhead of a task
    is_remote: bool = False  # whether chunks run in other processes, with their own working directories
    shard_host: Cluster | None = None  # holds a gallery's shards between searches, if searches are sharded

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs

    @abstractmethod
    def map[S, C, R](self, function: ChunkFunction[S, C, R], shared: S, chunks: Iterable[C]) -> Iterator[R]:
        """Yield the results in order. The number of pending chunks is bounded, and so is memory use."""


class ThreadExecutor(ChunkExecutor):
    """Runs chunks on `n_jobs` threads. A single chunk runs in the calling thread, and may use them all."""

    def map[S, C, R](self, function: ChunkFunction[S, C, R], shared: S, chunks: Iterable[C]) -> Iterator[R]:
        chunks = iter(chunks)
        first_chunks = list(islice(chunks, 2))
        chunks = chain(first_chunks, chunks)
        with serial_blas:
            if len(first_chunks) < 2 or (thread_count := get_thread_count(self.n_jobs)) == 1:
                yield from (function(shared, chunk, self.n_jobs) for chunk in chunks)
                return
            pool = ThreadPoolExecutor(thread_count)
            try:
                yield from pool.map(
                    lambda chunk: function(shared, chunk, 1), chunks, buffersize=2 * thread_count
                )
            finally:
                pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for running chunks


class DaskExecutor(ChunkExecutor):
    """Runs chunks on the cluster of a `distributed.Client`."""

    chunk_scale = 8
    is_remote = True

    def __init__(self, client: Any, n_jobs: int | None = None) -> None:
        super().__init__(n_jobs)
        self._cluster = Cluster(client)
        self.shard_host = self._cluster

    def map[S, C, R](self, function: ChunkFunction[S, C, R], shared: S, chunks: Iterable[C]) -> Iterator[R]:
        with serial_blas, self._cluster.broadcast_value(shared) as shared_name:
            max_pending = 4 * self._cluster.count_threads()
            pending: deque[Callable[[], R]] = deque()
            for chunk in chunks:
                pending.append(self._cluster.submit_chunk(function, shared_name, chunk))
                if len(pending) > max_pending:
                    yield pending.popleft()()
            while pending:
                yield pending.popleft()()


def create_executor(n_jobs: int | None = None, client: Any = None) -> ChunkExecutor:
    """Return a Dask executor if `client` is given, and otherwise a thread executor."""
    return ThreadExecutor(n_jobs) if client is None else DaskExecutor(client, n_jobs)
