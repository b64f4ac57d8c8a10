"""The messages in Caffe's data sets."""

from layoutc.protos import message_classes

_CLASSES = message_classes(
    {
        "Datum": """
            1 channels: int, 2 height: int, 3 width: int, 4 data: bytes, 5 label: int
            6 float_data: float[], 7 encoded: bool""",
        "Shape": "1 dim: long[]",
        "Blob": "2 channels: int, 3 height: int, 4 width: int, 5 data: float[], 7 shape: Shape",
    },
    enums={},
)
Datum, Blob = _CLASSES["Datum"], _CLASSES["Blob"]
