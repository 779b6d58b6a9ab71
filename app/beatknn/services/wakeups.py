"""Lets embedded workers, and requests that wait for them, go on as soon as there is news in the database.

A wakeup only cuts a pause short. Everyone still looks at the database after each pause, so a lost one does no harm.
"""

import multiprocessing
from dataclasses import dataclass, field


class Wakeup:
    """One thread waits on it. Any thread may send it, and so may a child process that was given it at its start.

    It is a pipe, since an event has a lock that a killed process would keep.
    """

    def __init__(self) -> None:
        self._reader, self._writer = multiprocessing.Pipe(duplex=False)

    def send(self) -> None:
        if not self._reader.poll():  # or the pipe of a busy worker would fill up
            self._writer.send_bytes(b"!")

    def wait(self, seconds: float) -> bool:
        """Whether it was sent, now or since the last wait."""
        if was_sent := self._reader.poll(seconds):
            self._reader.recv_bytes()
        return was_sent


@dataclass(frozen=True)
class Wakeups:
    requests: Wakeup = field(default_factory=Wakeup)
    """Sent when a job ends."""
    workers: list[Wakeup] = field(default_factory=list)
    """Sent when there are new shards. Empty if the workers are out of reach, as Celery's are."""

    def add_worker(self) -> Wakeup:
        self.workers.append(wakeup := Wakeup())
        return wakeup

    def wake_workers(self) -> None:
        for wakeup in self.workers.copy():
            wakeup.send()
