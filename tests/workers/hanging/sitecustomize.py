"""Python loads this into the workers under test. They compile nothing, and hang while the file HANG exists."""

import os
import sys
import threading
from pathlib import Path

if "beatknn_workers.process" in sys.orig_argv:
    from beatknn_workers import watchdog

    watchdog.STALL_SECONDS = 2

    class Kernels:
        @staticmethod
        def warm_up(first):
            from beatknn.services.jobs import leases

            def claim(*_, express):
                if Path(os.environ["HANG"]).exists():
                    threading.Event().wait()

            leases.claim = claim

    sys.modules["beatknn_workers.kernels"] = Kernels
