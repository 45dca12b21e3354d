"""Settings for a process that is hmmc's own: the command, or a worker. A user's program keeps its own."""

import _thread
import gc
import signal
import sys
import threading
from typing import Any


def take_over_process() -> None:
    """From here on, a terminated job cleans up as an interrupted one does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = _repeat_lost_interrupt
    # The libraries load a million lasting objects. Searching those for garbage would take over a second.
    gc.set_threshold(100_000)


def _repeat_lost_interrupt(unraisable: Any) -> None:
    """Python drops an interrupt that lands in a finaliser, or in JAX's callback for garbage collection."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.02, _thread.interrupt_main, [signal.SIGTERM]).start()
    else:
        sys.__unraisablehook__(unraisable)
