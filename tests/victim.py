"""The command line in a process of its own, which starts at once and can be killed or starved."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path


def _main(line, folder, said, limits, segment_frames):
    import resource

    from napari_oriencode.cli import main
    from napari_oriencode.localization import cutting

    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(said, os.O_WRONLY), 2)
    cutting._FEWEST_FRAMES = cutting._MOST_FRAMES = segment_frames
    if "more_memory" in limits:
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + limits["more_memory"],) * 2)
    if "file_bytes" in limits:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limits["file_bytes"],) * 2)
    sys.stderr.reconfigure(write_through=True)
    main(line.split())


class Victim:
    def __init__(self, line, folder, segment_frames=40, **limits):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["napari_oriencode.api", "napari_oriencode.cli", "torch._dynamo"])
        self._said = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = context.Process(target=_main, args=(line, folder, self._said.name, limits, segment_frames))
        self.process.start()

    def end(self):
        """Its exit status, and the lines of its standard error that are no warnings."""
        self.process.join(120)
        with self._said:
            lines = self._said.read().decode().splitlines()
        return self.process.exitcode, [line for line in lines if not line.startswith("Warning:")]
