"""Models as onnxruntime's quantiser writes them."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime import quantization

from bench.peers import Arrays

_FIRST_OPSET_BY_CHANNEL = 13


class _Samples:
    """The quantiser's `CalibrationDataReader`."""

    def __init__(self, samples: Sequence[Arrays]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Arrays | None:
        return next(self._samples, None)


def statically(
    model: onnx.ModelProto,
    samples: Sequence[Arrays],
    format: str = "QDQ",
    data: str = "QUInt8",
    weights: str = "QInt8",
    **options: Any,
) -> onnx.ModelProto:
    with _files(model) as (source, result):
        quantization.quantize_static(
            source,
            result,
            _Samples(samples),
            quant_format=quantization.QuantFormat[format],
            activation_type=quantization.QuantType[data],
            weight_type=quantization.QuantType[weights],
            **options,
        )
        return onnx.load(result)


def dynamically(model: onnx.ModelProto, weights: str = "QInt8", **options: Any) -> onnx.ModelProto:
    with _files(model) as (source, result):
        weight_type = quantization.QuantType[weights]
        quantization.quantize_dynamic(source, result, weight_type=weight_type, **options)
        return onnx.load(result)


def optimised(model: onnx.ModelProto, level: str = "ORT_ENABLE_BASIC") -> onnx.ModelProto:
    """By default with its batchnorms folded, as the quantiser asks for."""
    if model.opset_import[0].version < _FIRST_OPSET_BY_CHANNEL:
        model = onnx.version_converter.convert_version(model, _FIRST_OPSET_BY_CHANNEL)
    with _files(model) as (source, result):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        options.optimized_model_filepath, options.log_severity_level = str(result), 3
        onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        return onnx.load(result)


@contextmanager
def _files(model: onnx.ModelProto) -> Iterator[tuple[Path, Path]]:
    """The model's, and one for the result. The quantiser's advice is hushed meanwhile."""
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, source := Path(folder, "source.onnx"))
            yield source, Path(folder, "result.onnx")
    finally:
        logging.disable(logging.NOTSET)
