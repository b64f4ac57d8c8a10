"""How the first release spelled the built-in algorithms and their schedules.

Pins and IR text may still spell them so, and the keys of the tuning cache always do.
"""

from layoutc.ir import Algorithm

_TILE = {"rows": "tile_m", "columns": "tile_n"}
_GEMM = {
    **_TILE,
    "block": "block_m",
    "warps_down": "warps_m",
    "warps_across": "warps_n",
    "splits": "split_k",
}
_GRADIENT = {**_TILE, "block": "block_m", "parts": "split_k", "chunk": "block_k"}

# By former name: the present one, and those of its parameters.
_RENAMED: dict[str, tuple[str, dict[str, str]]] = {
    "checking": ("check_index", {}),
    "dense": ("dense", _GEMM),
    "direct": ("direct", _GEMM),
    "direct_gradient": ("direct_gradient", _GRADIENT),
    "dot": ("gemv", {}),
    "fused_winograd": ("fused_winograd", _GEMM),
    "gathering": ("gather", {}),
    "heap": ("top_k", {}),
    "implicit": ("implicit_gemm", _GEMM),
    "lowered": ("im2col", _GEMM),
    "map": ("elementwise", {}),
    "resampling": ("resample", {}),
    "running": ("scan", {}),
    "sliding": ("depthwise", {}),
    "staged_winograd": ("staged_winograd", _GEMM),
    "stepping": ("rnn", _TILE),
    "winograd": ("winograd", _GEMM),
    "winograd_gradient": ("winograd_gradient", _GRADIENT),
}


def current(algorithm: Algorithm) -> Algorithm:
    name, parameters = _RENAMED.get(algorithm.name, (algorithm.name, {}))
    return _respelled(algorithm, name, parameters)


def former(algorithm: Algorithm) -> Algorithm:
    for name, (present, parameters) in _RENAMED.items():
        if algorithm.name in (name, present):
            return _respelled(algorithm, name, {new: old for old, new in parameters.items()})
    return algorithm


def _respelled(algorithm: Algorithm, name: str, keys: dict[str, str]) -> Algorithm:
    return Algorithm(name, tuple((keys.get(key, key), x) for key, x in algorithm.parameters))
