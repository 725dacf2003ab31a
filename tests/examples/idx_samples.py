"""Small IDX files to read."""

import gzip

import numpy as np


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()


def sample_arrays(train=300, test=50):
    """Noisy images in which the label says which row is bright, by the stem of their file's name."""
    random, arrays = np.random.default_rng(0), {}
    for part, count in (("train", train), ("t10k", test)):
        images, labels = random.integers(0, 64, (count, 10, 3)), random.integers(0, 10, count)
        images[np.arange(count), labels] += 190
        arrays |= {f"{part}-images": images, f"{part}-labels": labels}
    return arrays


def write_folder(folder, arrays, separator="-", suffix="", pack=bytes):
    for stem, array in arrays.items():
        (folder / f"{stem}{separator}idx{array.ndim}-ubyte{suffix}").write_bytes(pack(idx_bytes(array)))
    return folder


def write_gzipped_folder(folder, arrays):
    return write_folder(folder, arrays, suffix=".gz", pack=gzip.compress)
