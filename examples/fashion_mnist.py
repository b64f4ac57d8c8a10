"""Write Fashion-MNIST (Zalando Research, MIT licence) where Caffe's LeNet solver looks for MNIST.

apt install dataset-fashion-mnist
python fashion_mnist.py /usr/share/datasets/fashion-mnist examples/mnist
"""

import argparse
import gzip
from pathlib import Path

import lmdb

SIDE = 28
IMAGE_HEADER, LABEL_HEADER = 16, 8


def datum(pixels: bytes, label: int) -> bytes:
    """Caffe's Datum on protobuf's wire: channels, height, width, 784 bytes, and the label."""
    return bytes([0x08, 1, 0x10, SIDE, 0x18, SIDE, 0x22, 0x90, 0x06, *pixels, 0x28, label])


def convert(source: Path, part: str, destination: Path) -> None:
    images = gzip.decompress((source / f"{part}-images-idx3-ubyte.gz").read_bytes())[IMAGE_HEADER:]
    labels = gzip.decompress((source / f"{part}-labels-idx1-ubyte.gz").read_bytes())[LABEL_HEADER:]
    destination.mkdir(parents=True, exist_ok=True)
    with (
        lmdb.open(str(destination), map_size=1 << 30) as database,
        database.begin(write=True) as writing,
    ):
        for at, label in enumerate(labels):
            writing.put(b"%08d" % at, datum(images[at * SIDE**2 : (at + 1) * SIDE**2], label))
    print(f"Wrote {len(labels):,} images to {destination}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder of the four .gz files")
    parser.add_argument("destination", type=Path)
    folders = parser.parse_args()
    convert(folders.source, "train", folders.destination / "mnist_train_lmdb")
    convert(folders.source, "t10k", folders.destination / "mnist_test_lmdb")
