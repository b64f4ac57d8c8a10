"""Other engines, behind the interface of a loaded model."""

import importlib.util
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]


class OnnxRuntime:
    """By default with its own default settings, which include all graph optimisations."""

    def __init__(
        self,
        model: onnx.ModelProto | Path,
        threads: int = 1,
        optimise: bool = True,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        for key, value in (settings or {}).items():
            options.add_session_config_entry(key, value)
        source = model if isinstance(model, Path) else model.SerializeToString()
        self._session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])

    def run(self, inputs: Arrays) -> dict[str, NDArray[Any]]:
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, dict(inputs)), strict=True))


class OpenVino:
    def __init__(self, path: Path, threads: int, precision: str = "f32") -> None:
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
        # Pinning would hold this thread, and so every other engine, to one core.
        settings |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
        self._model = openvino.Core().compile_model(path, "CPU", settings)
        self._request = self._model.create_infer_request()

    def run(self, inputs: Arrays) -> dict[str, NDArray[Any]]:
        results = self._request.infer(dict(inputs), share_inputs=True, share_outputs=True)
        return {str(at): results[at] for at in range(len(self._model.outputs))}


class Mnn:
    def __init__(self, path: Path, threads: int) -> None:
        import MNN

        if not (converted := path.with_suffix(".mnn")).exists():
            # The mnnconvert command would install a package and upload a log.
            arguments = ["", "-f", "ONNX", "--modelFile", str(path), "--MNNModel", str(converted)]
            _quietly(sys.executable, "-c", f"import _tools; _tools.mnnconvert({arguments})")
        self._mnn, self._net = MNN, MNN.Interpreter(str(converted))
        settings = {"backend": "CPU", "numThread": threads, "precision": "high"}
        self._session = self._net.createSession(settings)

    def run(self, inputs: Arrays) -> dict[str, NDArray[Any]]:
        mnn = self._mnn
        order, dtype = mnn.Tensor_DimensionType_Caffe, mnn.Halide_Type_Float
        for name, x in inputs.items():
            own, array = (dtype, x) if x.dtype.kind == "f" else (mnn.Halide_Type_Int, np.int32(x))
            tensor = mnn.Tensor(x.shape, own, array, order)
            self._net.getSessionInput(self._session, name).copyFrom(tensor)
        self._net.runSession(self._session)
        output = self._net.getSessionOutput(self._session)
        output.copyToHostTensor(host := mnn.Tensor(output.getShape(), dtype, order))
        return {"0": host.getNumpyData().copy()}


class Ncnn:
    """It has no batches, so it takes samples one by one."""

    def __init__(self, path: Path, threads: int) -> None:
        import ncnn

        if not (converted := path.with_suffix(".ncnn.param")).exists():
            package = importlib.util.find_spec("pnnx")  # importing it would need PyTorch
            assert package and package.origin
            _quietly(Path(package.origin).with_name("pnnx"), path, "fp16=0")
        self._ncnn, self._net = ncnn, ncnn.Net()
        options = self._net.opt
        options.num_threads = threads
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        options.use_bf16_storage = False
        if self._net.load_param(str(converted)) or self._net.load_model(
            str(converted.with_suffix(".bin"))
        ):
            raise RuntimeError("ncnn cannot load the model")

    def run(self, inputs: Arrays) -> dict[str, NDArray[Any]]:
        results = []
        arrays = (x if x.dtype.kind == "f" else x.astype(np.int32) for x in inputs.values())
        for sample in zip(*arrays, strict=True):
            with self._net.create_extractor() as extractor:
                for at, x in enumerate(sample):
                    extractor.input(f"in{at}", self._ncnn.Mat(x))
                results.append(np.array(extractor.extract("out0")[1]))
        return {"0": np.stack(results)}


PEERS: dict[str, Callable[[Path, int], Any]] = {
    "onnxruntime": OnnxRuntime,
    "OpenVINO": OpenVino,
    "MNN": Mnn,
    "ncnn": Ncnn,
}


def can_run(peer: str, model: Path, inputs: Arrays) -> bool:
    """Tried in a process of its own, since some crash on what they cannot do."""
    np.savez(file := model.with_suffix(".npz"), allow_pickle=False, **inputs)
    try:
        _quietly(sys.executable, "-m", "bench.peers", peer, model, file)
    except subprocess.CalledProcessError:
        return False
    return True


def _quietly(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True)


if __name__ == "__main__":
    PEERS[sys.argv[1]](Path(sys.argv[2]), 1).run(dict(np.load(sys.argv[3])))
