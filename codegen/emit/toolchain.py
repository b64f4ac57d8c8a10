"""The system's C compiler, and running tools like it."""

import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from layoutc.errors import BuildError


def find_compiler(architecture: str = platform.machine()) -> list[str]:
    if architecture != platform.machine():
        return _cross_compiler(architecture)
    if named := os.environ.get("CC", "").strip():
        command = shlex.split(named)
        if found := shutil.which(command[0]):
            return [str(Path(found).absolute()), *command[1:]]
        raise BuildError(f"the C compiler {command[0]!r} is not found. Correct CC, or unset it.")
    for name in ("cc", "gcc", "clang"):
        if found := shutil.which(name):
            return [found]
    raise BuildError(
        "no C compiler is found, and one is needed to link the library. "
        "Install gcc or clang (on Debian: apt install gcc), or name one in CC."
    )


def _cross_compiler(architecture: str) -> list[str]:
    variable, name = f"CC_{architecture}", f"{architecture}-linux-gnu-gcc"
    command = shlex.split(os.environ.get(variable, "")) or [name]
    if found := shutil.which(command[0]):
        return [str(Path(found).absolute()), *command[1:]]
    package = f"gcc-{architecture.replace('_', '-')}-linux-gnu"
    raise BuildError(
        f"a library for {architecture} needs a cross compiler, and {command[0]} is not found. "
        f"Install it (on Debian: apt install {package}), or name one in {variable}."
    )


def run_compiler(compiler: Sequence[str], arguments: Sequence[str], folder: Path) -> None:
    command = [*compiler, *arguments]
    run_tool(f"the C compiler {command[0]}", command, folder)


def run_tool(title: str, command: Sequence[str], folder: Path | None = None) -> str:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"cannot run {title}: {error.strerror}") from None
    if done.returncode != 0:
        reason = "\n".join(done.stderr.strip().splitlines()[-10:]) or f"status {done.returncode}"
        raise BuildError(f"{title} failed: {reason}")
    return done.stdout
