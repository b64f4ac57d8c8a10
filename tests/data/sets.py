"""Writing small data sets."""

import io

import lmdb
import numpy as np
from PIL import Image

from layoutc.data.messages import Datum


def pictures(count, height=10, width=12, channels=3):
    return np.random.default_rng(count).integers(0, 256, (count, channels, height, width), np.uint8)


def png(rgb):
    Image.fromarray(np.moveaxis(rgb, 0, -1).squeeze()).save(file := io.BytesIO(), "png")
    return file.getvalue()


def raw(image, label):
    channels, height, width = image.shape
    content = {"data": image.tobytes()} if image.dtype == np.uint8 else {"float_data": image.flat}
    datum = Datum(channels=channels, height=height, width=width, label=label, **content)
    return datum.SerializeToString()


def encoded(rgb, label):
    return Datum(data=png(rgb), label=label, encoded=True).SerializeToString()


def write_lmdb(path, records):
    with lmdb.open(str(path), map_size=1 << 31) as database, database.begin(write=True) as writing:
        for at, record in enumerate(records):
            writing.put(b"%08d" % at, record)
    return path
