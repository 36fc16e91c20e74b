"""Size limits, set well above real use. Larger input is refused before memory is allocated for it."""

from contextlib import suppress
from pathlib import Path

from steadybeam.core.errors import require

LIMITS = {
    "voxels": 600_000_000,  # 1024 x 1024 x 570
    "voxels in ROIs": 2_000_000_000,  # in the boxes around them all
    "contour points": 30_000_000,
    "spots": 2_000_000,
    "scenarios": 1_000,
}
CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def check_size(what: str, count: float) -> None:
    require(count <= LIMITS[what], f"{count:,.0f} {what} is more than the limit of {LIMITS[what]:,}. Use fewer.")


def check_memory(needed_bytes: float, what: str, cure: str) -> None:
    most = memory_bytes()
    require(
        needed_bytes <= most, f"{what} needs about {needed_bytes / 1e9:.1f} GB, and there are {most / 1e9:.1f}. {cure}"
    )


def memory_bytes() -> int:
    """The most that this process can take: the machine's memory, or less under a container's or its own limit."""
    import psutil

    process, limits = psutil.Process(), [psutil.virtual_memory().total]
    if hasattr(process, "rlimit"):
        used = process.memory_info()
        stated = {psutil.RLIMIT_AS: used.vms - used.rss, psutil.RLIMIT_DATA: 0}
        limits += [most - idle for kind, idle in stated.items() if (most := process.rlimit(kind)[0]) > 0]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return int(min(limits))
