"""The machine: its devices, peers, memory and compiler."""

import time

IMPORTED_AT = time.time()  # A source file that is newer than this may not be what is running.
