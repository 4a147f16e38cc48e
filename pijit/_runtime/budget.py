"""A budget limits the time for which pijit's own work holds up a program."""

import contextlib
import time
from collections.abc import Iterator


class Budget:
    """A budget holds some seconds of `credit`, and earns a `share` of the time that code runs."""

    def __init__(self, credit: float, share: float) -> None:
        self._balance, self.share = credit, share
        self._running_since: float | None = None
        self.sure_until = 0.0  # the code will run until then, so that share may be spent at once
        self.saved = 0.0  # the seconds that native code has gained, which may be spent too

    @property
    def left(self) -> float:
        since, until = self._running_since, max(time.perf_counter(), self.sure_until)
        earned = 0 if since is None else self.share * (until - since)
        return self._balance + self.saved + earned

    def start(self) -> None:
        """Let the budget grow from now on, as the code runs."""
        self._running_since = time.perf_counter()

    def stop(self) -> None:
        self._balance, self._running_since = self.left - self.saved, None

    def charge(self, seconds: float) -> None:
        self._balance -= seconds

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        """Charge the processor time of the work within, and take back what it would earn."""
        began = time.thread_time()
        try:
            yield
        finally:
            self.charge((1 + self.share) * (time.thread_time() - began))
