"""The real ONNX models in the folder that LAYOUTC_CORPUS names, and how to run each."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from bench.tolerance import TOLERANCE
from layoutc.ir import Graph, Shape


@dataclass(frozen=True)
class CorpusModel:
    """On unsuitable noise, onnxruntime's own settings disagree by more than the tolerance."""

    name: str
    shapes: tuple[Shape, ...] = ()  # of a symbolic first input: the usual one, and another
    noise: tuple[float, float] = (0, 1)
    tolerance: float = TOLERANCE
    ends_saturated: bool = field(default=False, kw_only=True)

    def load(self, corpus: Path, *, logits: bool) -> onnx.ModelProto:
        """With `logits`, a last sigmoid or softmax that magnifies rounding is left off."""
        model = onnx.load(corpus / "onnx" / f"{self.name}.onnx")
        if logits and self.ends_saturated:
            *_, last = (node for node in model.graph.node if node.op_type in ("Sigmoid", "Softmax"))
            del model.graph.output[:]
            model.graph.output.add().name = last.input[0]
        return model

    def shapes_for(self, model: onnx.ModelProto, which: int = 0) -> dict[str, Shape]:
        return {model.graph.input[0].name: self.shapes[which]} if self.shapes else {}

    def inputs(self, graph: Graph) -> dict[str, NDArray[Any]]:
        random = np.random.default_rng(0)
        return {
            name: random.uniform(*self.noise, value.shape).astype(value.type.dtype.numpy)
            for name, value in graph.inputs.items()
        }


MODELS = (
    # Here float32 itself is up to 1e-3 from float64.
    CorpusModel("basic_pitch", ((1, 43844, 1), (2, 43844, 1)), (-1, 1), tolerance=2e-3),
    CorpusModel("blazeface"),
    CorpusModel("mnist_cntk"),
    CorpusModel("ppocr_rec_en", ((1, 3, 32, 160), (2, 3, 32, 100))),
    CorpusModel("ppocr_v3_det", ((1, 3, 256, 320), (2, 3, 96, 160)), ends_saturated=True),
    CorpusModel("silero_vad_lstm", ((8, 576), (3, 576))),
    CorpusModel("sinet", ends_saturated=True),
    CorpusModel("squeezenet_fp16", tolerance=2e-2),
    CorpusModel("super_resolution"),
    CorpusModel("ultraface_rfb_320"),
    CorpusModel("yolox_nano", noise=(0, 255)),
    CorpusModel("yunet_n_dynamic", ((1, 3, 256, 320), (2, 3, 96, 160)), (0, 255)),
)
