"""What this CPU can do. It needs no TensorFlow."""

import os
from pathlib import Path

BFLOAT16 = frozenset({"avx512_bf16", "amx_bf16", "bf16"})
INT8 = frozenset({"avx512_vnni", "avx_vnni", "amx_int8"})  # without these, sums can saturate
_BEYOND_LIMIT = {  # what oneDNN won't use under each value of ONEDNN_MAX_CPU_ISA
    **dict.fromkeys(("SSE41", "AVX", "AVX2", "AVX512_CORE"), BFLOAT16 | INT8),
    **dict.fromkeys(("AVX2_VNNI", "AVX2_VNNI_2"), BFLOAT16 | (INT8 - {"avx_vnni"})),
    "AVX512_CORE_VNNI": BFLOAT16 | (INT8 - {"avx512_vnni"}),
}


def cpu_features() -> set[str]:
    """Linux's names for what the CPU can do, and oneDNN may. Elsewhere none are known."""
    info = Path("/proc/cpuinfo")
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    features = set(info.read_text().split()) if info.exists() else set()
    return features.difference(_BEYOND_LIMIT.get(limit.upper(), ()))
