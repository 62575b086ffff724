"""Set up an environment in .venv with nothing but Python, then run the demo or the tests.

python scripts/run.py demo [options of `oriencode demo`]
python scripts/run.py test [options of pytest]
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TESTED_TORCH = "torch==2.13.0"
INTERFACE_TESTS = [
    f"tests/test_{name}.py" for name in ("cli", "dock", "dock_state", "docs", "faults", "scale", "workbench")
]
QT_LIBRARIES = [
    "fonts-dejavu-core",
    "libdbus-1-3",
    "libegl1",
    "libfontconfig1",
    "libgl1",
    "libgl1-mesa-dri",
    "libglib2.0-0",
    "libglx-mesa0",
    "libxcb-cursor0",
    "libxcb-icccm4",
    "libxcb-keysyms1",
    "libxcb-shape0",
    "libxcb-xinerama0",
    "libxkbcommon-x11-0",
]


def install_debian_packages(names: "list[str]") -> None:
    if not shutil.which("apt-get"):
        return
    # A dry run needs no password, and knows the packages that newer releases have renamed.
    plan = subprocess.run(["apt-get", "install", "--simulate", "--no-upgrade", *names], capture_output=True, text=True)
    if plan.returncode == 0 and "\nInst " not in plan.stdout:
        return
    print("Installing Qt's system libraries with apt-get.", flush=True)
    apt = [*([] if os.geteuid() == 0 else ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--yes", "--no-upgrade", "--no-install-recommends", *names], check=True)


def install_project(extras: str) -> None:
    """Install again whenever the dependencies or the manifest have changed."""
    recipe = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "napari.yaml"))
    stamp = ENVIRONMENT / f"installed-{extras}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    if stamp.exists():
        return
    print(f"Installing into {ENVIRONMENT}. The first time takes a few minutes.", flush=True)
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet"]
    if not any(ENVIRONMENT.glob("installed-*")):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        subprocess.run([*pip, TESTED_TORCH], check=True)
    subprocess.run([*pip, "--editable", f".[{extras}]"], cwd=ROOT, check=True)
    for earlier in ENVIRONMENT.glob(f"installed-{extras}-*"):
        earlier.unlink()
    stamp.touch()


def demo(options: "list[str]") -> int:
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        install_debian_packages(QT_LIBRARIES)
    install_project("all")
    return subprocess.call([str(PYTHON), "-m", "napari_oriencode", "demo", *options])


def test(options: "list[str]") -> int:
    install_debian_packages([*QT_LIBRARIES, "xauth", "xvfb"])
    install_project("all,dev")
    screen = (
        ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1600x1000x24"] if shutil.which("xvfb-run") else []
    )
    pytest = [str(PYTHON), "-m", "pytest"]
    if options:
        return subprocess.call([*screen, *pytest, *options], cwd=ROOT)
    # Two processes of one thread each take little over half as long as one of two.
    settings = {"cwd": ROOT, "env": {"OMP_NUM_THREADS": "1", **os.environ}}
    others = [*pytest, *(f"--ignore={name}" for name in INTERFACE_TESTS)]
    with tempfile.TemporaryFile() as said:
        rest = subprocess.Popen(others, stdout=said, stderr=said, **settings)
        failures = [subprocess.call([*screen, *pytest, *INTERFACE_TESTS], **settings), rest.wait()]
        said.seek(0)
        sys.stdout.buffer.write(said.read())
    return int(any(failures))


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("napari-oriencode needs Python 3.11 or newer.")
    command = {"demo": demo, "test": test}.get("".join(sys.argv[1:2]))
    if not command:
        sys.exit(__doc__)
    try:
        sys.exit(command(sys.argv[2:]))
    except subprocess.CalledProcessError as error:
        sys.exit(f"Setting up failed at: {' '.join(map(str, error.cmd))}")
