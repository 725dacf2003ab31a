"""The examples' data readers."""

import gzip

import numpy as np
import pytest
from idx_samples import idx_bytes, sample_arrays, write_folder
from image_data import DataError, load_digits, load_idx_folder

ARRAYS = sample_arrays()
IMAGES = idx_bytes(ARRAYS["train-images"])
PACKED = gzip.compress(IMAGES)


def test_the_digits_are_whole_and_the_held_out_ones_are_unseen():
    train, test = load_digits()
    assert (train.images.shape, test.images.shape) == ((1438, 64), (359, 64))
    counts = np.bincount(np.concatenate([train.labels, test.labels]))
    assert counts.tolist() == [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]
    assert not {row.tobytes() for row in train.images} & {row.tobytes() for row in test.images}


@pytest.mark.parametrize("separator", "-.")
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzipped"])
def test_every_spelling_gives_the_pixels_scaled_by_the_training_set(tmp_path, separator, suffix, pack):
    splits = load_idx_folder(write_folder(tmp_path, ARRAYS, separator, suffix, pack))
    mean, deviation = ARRAYS["train-images"].mean(), ARRAYS["train-images"].std()
    for part, (images, labels) in zip(("train", "t10k"), splits, strict=True):
        assert (images.dtype, labels.dtype) == (np.float32, np.int64)
        np.testing.assert_allclose(images, (ARRAYS[f"{part}-images"].reshape(-1, 30) - mean) / deviation, atol=1e-6)
        np.testing.assert_array_equal(labels, ARRAYS[f"{part}-labels"])


def test_a_folder_named_like_a_file_is_passed_over(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").mkdir()
    train, _ = load_idx_folder(write_folder(tmp_path, ARRAYS, separator="."))
    assert train.images.shape == (300, 30)


def test_blank_images_stay_finite(tmp_path):
    train, _ = load_idx_folder(write_folder(tmp_path, ARRAYS | {"train-images": np.zeros((300, 10, 3))}))
    np.testing.assert_array_equal(train.images, 0)


BAD_IMAGE_FILES = {
    "empty": (b"", "truncated: it has only 0 bytes"),
    "half a header": (IMAGES[:9], "truncated: it has only 9 bytes"),
    "cut short": (IMAGES[:-1], "promises 9,000 values, but 8,999 follow"),
    "too long": (IMAGES + b"\0", "promises 9,000 values, but 9,001 follow"),
    "enormous sizes": (IMAGES[:4] + b"\xff" * 12 + IMAGES[16:], "but 9,000 follow"),
    "web page": (b"<html><title>404 Not Found</title></html>", "not an IDX file"),
    "floats": (b"\0\0\x0d" + IMAGES[3:], "not an IDX file of unsigned bytes"),
    "labels": (idx_bytes(ARRAYS["train-labels"]), "1-dimensional array, expected a 3-dimensional"),
    "no images": (idx_bytes(np.zeros((0, 10, 3))), "holds no values"),
    "gzip cut short": (PACKED[:-20], "truncated or corrupt"),
    "gzip with a bad block": (PACKED[:10] + b"\xff" + PACKED[11:], "truncated or corrupt"),
    "gzip with a bad checksum": (PACKED[:-8] + bytes(4) + PACKED[-4:], "truncated or corrupt"),
}


@pytest.mark.parametrize("case", BAD_IMAGE_FILES)
def test_a_bad_file_is_named_with_its_fault(tmp_path, case):
    content, fault = BAD_IMAGE_FILES[case]
    (write_folder(tmp_path, ARRAYS) / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(DataError, match=f"train-images-idx3-ubyte .*{fault}"):
        load_idx_folder(tmp_path)


@pytest.mark.parametrize(
    ("stem", "array", "fault"),
    [
        ("t10k-labels", np.zeros(49), "has 50 images, but t10k-labels-idx1-ubyte has 49 labels"),
        ("train-labels", np.full(300, 10), "has the label 10, expected 0 to 9"),
        ("t10k-images", np.zeros((50, 3, 10)), "training images of 10 x 3 pixels, but test images of 3 x 10"),
    ],
)
def test_files_that_do_not_belong_together(tmp_path, stem, array, fault):
    with pytest.raises(DataError, match=fault):
        load_idx_folder(write_folder(tmp_path, ARRAYS | {stem: array}))


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(DataError, match="absent is not a folder"):
        load_idx_folder(tmp_path / "absent")
    (write_folder(tmp_path, ARRAYS) / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(DataError, match="has no file t10k-labels-idx1-ubyte"):
        load_idx_folder(tmp_path)
