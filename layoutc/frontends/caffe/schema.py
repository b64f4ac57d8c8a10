"""The messages of Caffe's files: those of BVLC Caffe, and the common forks' additions.

Forks give one number to different fields, so their fields have none here. Text names them, and in
a binary definition they count as unknown, which is better than being misread.
"""

from layoutc.frontends.proportions import GPUS
from layoutc.protos import message_classes

# Notes that the readers leave in a message. They are not part of any file.
ANNOTATIONS = ("found_at", "unknown_fields")

# The V1 enum's member, its number, and the V2 name.
V1_TYPES = {
    "ACCURACY": (1, "Accuracy"),
    "BNLL": (2, "BNLL"),
    "CONCAT": (3, "Concat"),
    "CONVOLUTION": (4, "Convolution"),
    "DATA": (5, "Data"),
    "DROPOUT": (6, "Dropout"),
    "EUCLIDEAN_LOSS": (7, "EuclideanLoss"),
    "FLATTEN": (8, "Flatten"),
    "HDF5_DATA": (9, "HDF5Data"),
    "HDF5_OUTPUT": (10, "HDF5Output"),
    "IM2COL": (11, "Im2col"),
    "IMAGE_DATA": (12, "ImageData"),
    "INFOGAIN_LOSS": (13, "InfogainLoss"),
    "INNER_PRODUCT": (14, "InnerProduct"),
    "LRN": (15, "LRN"),
    "MULTINOMIAL_LOGISTIC_LOSS": (16, "MultinomialLogisticLoss"),
    "POOLING": (17, "Pooling"),
    "RELU": (18, "ReLU"),
    "SIGMOID": (19, "Sigmoid"),
    "SOFTMAX": (20, "Softmax"),
    "SOFTMAX_LOSS": (21, "SoftmaxWithLoss"),
    "SPLIT": (22, "Split"),
    "TANH": (23, "TanH"),
    "WINDOW_DATA": (24, "WindowData"),
    "ELTWISE": (25, "Eltwise"),
    "POWER": (26, "Power"),
    "SIGMOID_CROSS_ENTROPY_LOSS": (27, "SigmoidCrossEntropyLoss"),
    "HINGE_LOSS": (28, "HingeLoss"),
    "MEMORY_DATA": (29, "MemoryData"),
    "ARGMAX": (30, "ArgMax"),
    "THRESHOLD": (31, "Threshold"),
    "DUMMY_DATA": (32, "DummyData"),
    "SLICE": (33, "Slice"),
    "MVN": (34, "MVN"),
    "ABSVAL": (35, "AbsVal"),
    "SILENCE": (36, "Silence"),
    "CONTRASTIVE_LOSS": (37, "ContrastiveLoss"),
    "EXP": (38, "Exp"),
    "DECONVOLUTION": (39, "Deconvolution"),
}

_ENUMS = {
    "Backend": "LEVELDB=0 LMDB=1",
    "BnMode": "LEARN=0 INFERENCE=1",
    "BoxCoding": "CORNER=1 CENTER_SIZE=2 CORNER_SIZE=3",
    "EltwiseOperation": "PROD=0 SUM=1 MAX=2",
    "Engine": "DEFAULT=0 CAFFE=1 CUDNN=2",
    "Fan": "FAN_IN=0 FAN_OUT=1 AVERAGE=2",
    "HingeNorm": "L1=1 L2=2",
    "LossDivisor": "FULL=0 VALID=1 BATCH_SIZE=2 NONE=3",
    "Phase": "TRAIN=0 TEST=1",
    "PoolMethod": "MAX=0 AVE=1 STOCHASTIC=2",
    "ReductionOperation": "SUM=1 ASUM=2 SUMSQ=3 MEAN=4",
    "Region": "ACROSS_CHANNELS=0 WITHIN_CHANNEL=1",
    "Rounding": "CEIL=0 FLOOR=1",
    "ShareMode": "STRICT=0 PERMISSIVE=1",
    "SnapshotFormat": "HDF5=0 BINARYPROTO=1",
    "SolverMode": "CPU=0 GPU=1",
    "SolverType": "SGD=0 NESTEROV=1 ADAGRAD=2 RMSPROP=3 ADADELTA=4 ADAM=5",
    "V1Type": "NONE=0 " + " ".join(f"{name}={number}" for name, (number, _) in V1_TYPES.items()),
}

_OLD_TRANSFORM = "2 scale: float = 1, 3 mean_file: str, 5 crop_size: uint, 6 mirror: bool"

# Each `NAME_param` block of a layer: its number in V2, its number in V1, and its fields.
_BLOCKS: dict[str, tuple[int | None, int | None, str]] = {
    "accuracy": (102, 27, "1 top_k: uint = 1, 2 axis: int = 1, 3 ignore_label: int"),
    "argmax": (103, 23, "1 out_max_val: bool, 2 top_k: uint = 1, 3 axis: int"),
    "batch_norm": (139, None, """
        1 use_global_stats: bool, 2 moving_average_fraction: float = 0.999, 3 eps: float = 1e-5"""),
    "bias": (141, None, "1 axis: int = 1, 2 num_axes: int = 1, 3 filler: Filler"),
    "clip": (148, None, "1 min: float, 2 max: float"),
    "concat": (104, 9, "1 concat_dim: uint = 1, 2 axis: int = 1"),
    "contrastive_loss": (105, 40, "1 margin: float = 1, 2 legacy_version: bool"),
    "convolution": (106, 10, """
        1 num_output: uint, 2 bias_term: bool = true, 3 pad: uint[], 4 kernel_size: uint[]
        5 group: uint = 1, 6 stride: uint[], 7 weight_filler: Filler, 8 bias_filler: Filler
        9 pad_h: uint, 10 pad_w: uint, 11 kernel_h: uint, 12 kernel_w: uint
        13 stride_h: uint, 14 stride_w: uint, 15 engine: Engine, 16 axis: int = 1
        17 force_nd_im2col: bool, 18 dilation: uint[]"""),
    "crop": (144, None, "1 axis: int = 2, 2 offset: uint[]"),
    "data": (107, 11, f"""
        1 source: str, 4 batch_size: uint, 7 rand_skip: uint, 8 backend: Backend
        9 force_encoded_color: bool, 10 prefetch: uint = 4, {_OLD_TRANSFORM}"""),
    "dropout": (108, 12, "1 dropout_ratio: float = 0.5"),
    "dummy_data": (109, 26, """
        1 data_filler: Filler[], 2 num: uint[], 3 channels: uint[], 4 height: uint[]
        5 width: uint[], 6 shape: Shape[]"""),
    "eltwise": (110, 24, """
        1 operation: EltwiseOperation = SUM, 2 coeff: float[], 3 stable_prod_grad: bool = true"""),
    "elu": (140, None, "1 alpha: float = 1"),
    "embed": (137, None, """
        1 num_output: uint, 2 input_dim: uint, 3 bias_term: bool = true
        4 weight_filler: Filler, 5 bias_filler: Filler"""),
    "exp": (111, 41, "1 base: float = -1, 2 scale: float = 1, 3 shift: float"),
    "flatten": (135, None, "1 axis: int = 1, 2 end_axis: int = -1"),
    "hdf5_data": (112, 13, "1 source: str, 2 batch_size: uint, 3 shuffle: bool"),
    "hdf5_output": (113, 14, "1 file_name: str"),
    "hinge_loss": (114, 29, "1 norm: HingeNorm"),
    "image_data": (115, 15, f"""
        1 source: str, 4 batch_size: uint = 1, 7 rand_skip: uint, 8 shuffle: bool
        9 new_height: uint, 10 new_width: uint, 11 is_color: bool = true, 12 root_folder: str
        {_OLD_TRANSFORM}"""),
    "infogain_loss": (116, 16, "1 source: str, 2 axis: int = 1"),
    "inner_product": (117, 17, """
        1 num_output: uint, 2 bias_term: bool = true, 3 weight_filler: Filler
        4 bias_filler: Filler, 5 axis: int = 1, 6 transpose: bool"""),
    "input": (143, None, "1 shape: Shape[]"),
    "log": (134, None, "1 base: float = -1, 2 scale: float = 1, 3 shift: float"),
    "loss": (101, 42, """
        1 ignore_label: int, 2 normalize: bool, 3 normalization: LossDivisor = VALID"""),
    "lrn": (118, 18, """
        1 local_size: uint = 5, 2 alpha: float = 1, 3 beta: float = 0.75, 4 norm_region: Region
        5 k: float = 1, 6 engine: Engine"""),
    "memory_data": (119, 22, "1 batch_size: uint, 2 channels: uint, 3 height: uint, 4 width: uint"),
    "mvn": (120, 34, """
        1 normalize_variance: bool = true, 2 across_channels: bool, 3 eps: float = 1e-9"""),
    "parameter": (145, None, "1 shape: Shape"),
    # `round_mode` and a fork's `ceil_mode` share number 13, with opposite meanings.
    "pooling": (121, 19, """
        1 pool: PoolMethod, 2 kernel_size: uint, 3 stride: uint = 1, 4 pad: uint
        5 kernel_h: uint, 6 kernel_w: uint, 7 stride_h: uint, 8 stride_w: uint
        9 pad_h: uint, 10 pad_w: uint, 11 engine: Engine, 12 global_pooling: bool
        round_mode: Rounding, ceil_mode: bool = true"""),
    "power": (122, 21, "1 power: float = 1, 2 scale: float = 1, 3 shift: float"),
    "prelu": (131, None, "1 filler: Filler, 2 channel_shared: bool"),
    "python": (130, None, """
        1 module: str, 2 layer: str, 3 param_str: str, 4 share_in_parallel: bool"""),
    "recurrent": (146, None, """
        1 num_output: uint, 2 weight_filler: Filler, 3 bias_filler: Filler, 4 debug_info: bool
        5 expose_hidden: bool"""),
    "reduction": (136, None, "1 operation: ReductionOperation, 2 axis: int, 3 coeff: float = 1"),
    "relu": (123, 30, "1 negative_slope: float, 2 engine: Engine"),
    "reshape": (133, None, "1 shape: Shape, 2 axis: int, 3 num_axes: int = -1"),
    "scale": (142, None, """
        1 axis: int = 1, 2 num_axes: int = 1, 3 filler: Filler, 4 bias_term: bool
        5 bias_filler: Filler"""),
    "sigmoid": (124, 38, "1 engine: Engine"),
    "slice": (126, 31, "1 slice_dim: uint = 1, 2 slice_point: uint[], 3 axis: int = 1"),
    "softmax": (125, 39, "1 engine: Engine, 2 axis: int = 1"),
    "spp": (132, None, "1 pyramid_height: uint, 2 pool: PoolMethod, 6 engine: Engine"),
    "swish": (147, None, "1 beta: float = 1"),
    "tanh": (127, 37, "1 engine: Engine"),
    "threshold": (128, 25, "1 threshold: float"),
    "tile": (138, None, "1 axis: int = 1, 2 tiles: int"),
    "transform": (100, 36, """
        1 scale: float = 1, 2 mirror: bool, 3 crop_size: uint, 4 mean_file: str
        5 mean_value: float[], 6 force_color: bool, 7 force_gray: bool"""),
    "window_data": (129, 20, f"""
        1 source: str, 4 batch_size: uint, 7 fg_threshold: float = 0.5, 8 bg_threshold: float = 0.5
        9 fg_fraction: float = 0.25, 10 context_pad: uint, 11 crop_mode: str = warp
        12 cache_images: bool, 13 root_folder: str, {_OLD_TRANSFORM}"""),
    # From forks.
    "bn": (None, None, "scale_filler: Filler, shift_filler: Filler, bn_mode: BnMode"),
    "detection_output": (None, None, """
        num_classes: uint, share_location: bool = true, background_label_id: int, nms_param: Nms
        code_type: BoxCoding, variance_encoded_in_target: bool, keep_top_k: int = -1, clip: bool
        confidence_threshold: float, save_output_param: SavedDetections, visualize: bool
        visualize_threshold: float, save_file: str"""),
    "interp": (None, None, """
        height: int, width: int, zoom_factor: int = 1, shrink_factor: int = 1
        pad_beg: int, pad_end: int"""),
    "norm": (None, None, """
        across_spatial: bool = true, scale_filler: Filler, channel_shared: bool = true
        eps: float = 1e-10"""),
    "permute": (None, None, "order: uint[]"),
    "prior_box": (None, None, """
        min_size: float[], max_size: float[], aspect_ratio: float[], flip: bool = true, clip: bool
        variance: float[], img_size: uint, img_h: uint, img_w: uint, step: float, step_h: float
        step_w: float, offset: float = 0.5"""),
    "relu6": (None, None, "negative_slope: float"),
    "shuffle_channel": (None, None, "group: uint = 1"),
    "upsample": (None, None, """
        scale: float, scale_h: uint, scale_w: uint, pad_out_h: bool, pad_out_w: bool
        upsample_h: uint, upsample_w: uint"""),
}  # fmt: skip

_V2_BLOCKS = ",".join(f"{v2 or ''} {name}_param: {name}" for name, (v2, _, _) in _BLOCKS.items())
_V1_BLOCKS = ",".join(f"{v1} {name}_param: {name}" for name, (_, v1, _) in _BLOCKS.items() if v1)

# Caffe con Troll splits a layer's batch or filters over up to four GPUs.
_GPU_SHARES = ",".join(
    f"gpu_{gpu}_{part}_proportion: float" for gpu in GPUS for part in ("batch", "depth")
)
_ANNOTATED = "found_at: str, unknown_fields: UnknownField[]"

_BLOBS = {
    "Shape": "1 dim: long[]",
    "RawBlob": "5 data: bytes, 7 shape: Shape",  # packed floats are bytes on the wire
    "Blob": """
        1 num: int, 2 channels: int, 3 height: int, 4 width: int, 5 data: float[], 6 diff: float[]
        7 shape: Shape, 8 double_data: double[], 9 double_diff: double[]""",
}

_DEFINITION = {
    "Net": f"""
        1 name: str, 2 layers: V1Layer[], 3 input: str[], 4 input_dim: int[], 5 force_backward: bool
        6 state: State, 7 debug_info: bool, 8 input_shape: Shape[], 100 layer: Layer[]
        {_ANNOTATED}""",
    "Layer": f"""
        1 name: str, 2 type: str, 3 bottom: str[], 4 top: str[], 5 loss_weight: float[]
        6 param: Param[], 7 blobs: Blob[], 8 include: Rule[], 9 exclude: Rule[], 10 phase: Phase
        11 propagate_down: bool[], blobs_lr: float[], weight_decay: float[]
        {_V2_BLOCKS}, {_GPU_SHARES}, {_ANNOTATED}""",
    "V1Layer": f"""
        1 layer: V0Layer, 2 bottom: str[], 3 top: str[], 4 name: str, 5 type: V1Type
        6 blobs: Blob[], 7 blobs_lr: float[], 8 weight_decay: float[], 32 include: Rule[]
        33 exclude: Rule[], 35 loss_weight: float[], 1001 param: str[]
        1002 blob_share_mode: ShareMode[], {_V1_BLOCKS}, {_GPU_SHARES}, {_ANNOTATED}""",
    "V0Layer": """
        1 name: str, 2 type: str, 3 num_output: uint, 4 biasterm: bool, 5 weight_filler: Filler
        6 bias_filler: Filler, 7 pad: uint, 8 kernelsize: uint, 9 group: uint, 10 stride: uint
        11 pool: PoolMethod, 12 dropout_ratio: float, 13 local_size: uint, 14 alpha: float
        15 beta: float, 16 source: str, 17 scale: float, 18 meanfile: str, 19 batchsize: uint
        20 cropsize: uint, 21 mirror: bool, 22 k: float, 50 blobs: Blob[], 51 blobs_lr: float[]
        52 weight_decay: float[], 53 rand_skip: uint, 54 det_fg_threshold: float
        55 det_bg_threshold: float, 56 det_fg_fraction: float, 58 det_context_pad: uint
        59 det_crop_mode: str, 60 new_num: int, 61 new_channels: int, 62 new_height: int
        63 new_width: int, 64 shuffle_images: bool, 65 concat_dim: uint
        1001 hdf5_output_param: hdf5_output""",
    "State": "1 phase: Phase = TEST, 2 level: int, 3 stage: str[]",
    "Rule": """
        1 phase: Phase, 2 min_level: int, 3 max_level: int, 4 stage: str[], 5 not_stage: str[]""",
    "Param": "1 name: str, 2 share_mode: ShareMode, 3 lr_mult: float = 1, 4 decay_mult: float = 1",
    "Filler": """
        1 type: str = constant, 2 value: float, 3 min: float, 4 max: float = 1, 5 mean: float
        6 std: float = 1, 7 sparse: int = -1, 8 variance_norm: Fan""",
    "Nms": "nms_threshold: float = 0.3, top_k: int = -1, eta: float = 1",
    "SavedDetections": """
        output_directory: str, output_name_prefix: str, output_format: str, label_map_file: str
        name_size_file: str, num_test_image: uint""",
    # `value` is set where the field is known, but not that member of its enum.
    "UnknownField": "path: str, value: str, found_at: str",
    "Solver": """
        net: str, net_param: Net, train_net: str, train_net_param: Net, test_net: str[]
        test_net_param: Net[], train_state: State, test_state: State[], weights: str[]
        test_iter: int[], test_interval: int, test_initialization: bool = true
        test_compute_loss: bool, display: int, average_loss: int = 1, debug_info: bool
        type: str = SGD, solver_type: SolverType, max_iter: int, iter_size: int = 1
        base_lr: double, lr_policy: str, gamma: double, power: double, stepsize: int
        stepvalue: int[], momentum: double, momentum2: double = 0.999, rms_decay: double = 0.99
        delta: double = 1e-8, weight_decay: double, regularization_type: str = L2
        clip_gradients: double = -1, snapshot: int, snapshot_prefix: str, snapshot_diff: bool
        snapshot_format: SnapshotFormat = BINARYPROTO, snapshot_after_train: bool = true
        solver_mode: SolverMode = GPU, device_id: uint, random_seed: long = -1
        layer_wise_reduce: bool, unknown_fields: UnknownField[]""",
    **{name: fields for name, (_, _, fields) in _BLOCKS.items()},
}

# A net seen as names and blobs alone, which every fork numbers alike.
_WEIGHTS = {
    "Weights": "2 layers: V1Weights[], 100 layer: V2Weights[]",
    "V2Weights": "1 name: str, 7 blobs: Blob[]",
    "V1Weights": "1 layer: V0Weights, 4 name: str, 6 blobs: Blob[]",
    "V0Weights": "1 name: str, 50 blobs: Blob[]",
}

_SNAPSHOTS = {
    "SolverState": "1 iter: int, 2 learned_net: bytes, 3 history: Blob[], 4 current_step: int",
}

_CLASSES = message_classes(_BLOBS | _DEFINITION | _WEIGHTS | _SNAPSHOTS, _ENUMS)
NetProto = _CLASSES["Net"]
FillerProto = _CLASSES["Filler"]
RawBlobProto = _CLASSES["RawBlob"]
LayerProto = _CLASSES["Layer"]
SolverProto = _CLASSES["Solver"]
SolverStateProto = _CLASSES["SolverState"]
WeightsProto = _CLASSES["Weights"]
