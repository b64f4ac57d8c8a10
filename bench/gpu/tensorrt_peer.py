"""An ONNX model as an engine of TensorRT 10 or later, between PyTorch's tensors."""

import onnx
import tensorrt
import torch

from bench.gpu.torch_peer import Function

VERSION = tensorrt.__version__
_LOGGER = tensorrt.Logger(tensorrt.Logger.ERROR)  # must outlive all that is made with it


def as_function(model: onnx.ModelProto, allows_tf32: bool) -> Function:
    """The model's own types set the precision, which is the only way from TensorRT 11 on."""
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

    runtime = tensorrt.Runtime(_LOGGER)
    engine = runtime.deserialize_cuda_engine(plan)
    context = engine.create_execution_context()
    logits = torch.empty(tuple(engine.get_tensor_shape("logits")), device="cuda")
    context.set_tensor_address("logits", logits.data_ptr())

    def run(x: torch.Tensor, owners: object = (runtime, engine)) -> torch.Tensor:
        context.set_tensor_address("x", x.data_ptr())
        if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise RuntimeError("TensorRT cannot run the model")
        return logits

    return run
