"""Run a command until the parent exits: `python watchdog.py DIRECTORY COMMAND...`.

The parent holds the write end of this process's stdin. A byte on stdin kills the command. SIGTERM
or EOF terminates it, and kills it after a grace period. EOF means that the parent has exited, so
DIRECTORY is then removed, unless that argument is empty.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading

_GRACE_SECONDS = 20


def main(directory: str, *command: str) -> int:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    orphaned = threading.Event()

    def terminate_child(*_: object) -> None:
        child.terminate()
        timer = threading.Timer(_GRACE_SECONDS, child.kill)
        timer.daemon = True
        timer.start()

    def watch_stdin() -> None:
        if os.read(0, 1):
            child.kill()
        else:
            orphaned.set()
            terminate_child()

    signal.signal(signal.SIGTERM, terminate_child)
    threading.Thread(target=watch_stdin, daemon=True).start()
    status = child.wait()
    if directory and orphaned.is_set():
        shutil.rmtree(directory, ignore_errors=True)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
