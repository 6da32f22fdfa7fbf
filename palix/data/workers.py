"""How a data worker treats signals."""

import os
import signal
import sys
import threading


def outlive_signals(worker: int) -> None:
    """Ctrl-C and schedulers signal every process of a job. Workers must last until its step is saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_exit_when_told_by, args=[os.getppid()], daemon=True).start()


def _exit_when_told_by(parent: int) -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent:
        pass
    os._exit(0)
