"""An ONNX model as an engine of TensorRT 10 or later, between PyTorch's tensors."""

import onnx
import tensorrt
import torch

VERSION = tensorrt.__version__
_LOGGER = tensorrt.Logger(tensorrt.Logger.ERROR)  # must outlive all that is made with it


class Engine:
    """The model's own types set the precision, which is the only way from TensorRT 11 on."""

    def __init__(self, model: onnx.ModelProto, allows_tf32: bool) -> None:
        self._runtime = tensorrt.Runtime(_LOGGER)
        self._engine = self._runtime.deserialize_cuda_engine(_built(model, allows_tf32))
        self._context = self._engine.create_execution_context()
        self._logits = torch.empty(tuple(self._engine.get_tensor_shape("logits")), device="cuda")
        self._context.set_tensor_address("logits", self._logits.data_ptr())

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        self._context.set_tensor_address("x", x.data_ptr())
        if not self._context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise RuntimeError("TensorRT cannot run the model")
        return self._logits


def _built(model: onnx.ModelProto, allows_tf32: bool) -> object:
    builder = tensorrt.Builder(_LOGGER)
    flags = 1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network, config = builder.create_network(flags), builder.create_builder_config()
    parser = tensorrt.OnnxParser(network, _LOGGER)
    if not parser.parse(model.SerializeToString()):
        raise RuntimeError(f"TensorRT cannot read the model: {parser.get_error(0)}")
    if not allows_tf32:
        config.clear_flag(tensorrt.BuilderFlag.TF32)
    if (plan := builder.build_serialized_network(network, config)) is None:
        raise RuntimeError("TensorRT cannot build the model")
    return plan
