"""What this CPU can do. It needs no TensorFlow."""

from pathlib import Path


def cpu_features() -> set[str]:
    """Linux's names for what the CPU can do. Elsewhere none are known."""
    info = Path("/proc/cpuinfo")
    return set(info.read_text().split()) if info.exists() else set()
