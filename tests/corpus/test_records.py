import numpy as np
import pytest
import tensorflow as tf

from bert.corpus.records import RecordArrays, Records, encode_records
from bert.errors import UserError


def random_features(rows, length=16, predictions=4, seed=0):
    generator = np.random.default_rng(seed)

    def numbers(width):  # of every varint size
        return generator.integers(2 ** generator.integers(32, size=(rows, width))).astype(np.int32)

    weights = generator.random((rows, predictions), np.float32)
    return RecordArrays(*map(numbers, [length] * 3 + [predictions] * 2), weights, numbers(1))


def write(path, features):
    path.write_bytes(b"".join(encode_records(features)))
    return str(path)


def write_with_tensorflow(path, features):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in zip(*features.values(), strict=True):
            example = tf.train.Example()
            for name, values in zip(features, row, strict=True):
                feature = example.features.feature[name]
                kind = feature.float_list if values.dtype.kind == "f" else feature.int64_list
                kind.value.extend(values.tolist())
            writer.write(example.SerializeToString())
    return str(path)


@pytest.mark.parametrize("length", [1, 40, 8192])
def test_tensorflow_reads_what_we_write(tmp_path, length):
    features = random_features(20, length)
    messages = [item.numpy() for item in tf.data.TFRecordDataset(write(tmp_path / "a", features))]
    schema = {
        name: tf.io.FixedLenFeature(values.shape[1:], "float32" if "weights" in name else "int64")
        for name, values in features._asdict().items()
    }
    parsed = tf.io.parse_example(messages, schema)
    for name, values in features._asdict().items():
        np.testing.assert_array_equal(parsed[name], values)
    assert all(len(data) == tf.train.Example.FromString(data).ByteSize() for data in messages)


def test_we_read_what_tensorflow_writes_in_any_order(tmp_path):
    features = random_features(60)
    for number, rows in enumerate([slice(0), slice(0, 16), slice(0), slice(16, 59), slice(59, 60)]):
        part = {name: values[rows] for name, values in features._asdict().items()}
        write_with_tensorflow(tmp_path / f"part{number}", part)
    records = Records(f"{tmp_path}/part*")
    assert (len(records), records.max_seq_length, records.max_predictions_per_seq) == (60, 16, 4)
    indices = np.random.default_rng(0).integers(60, size=400)
    for found, expected in zip(records.take(indices), features, strict=True):
        np.testing.assert_array_equal(found, expected[indices], strict=True)
    with pytest.raises(IndexError):
        records.take(np.array([60]))


def test_the_fingerprint_follows_the_contents_and_not_the_path(tmp_path):
    first, moved, other = (
        Records(write(tmp_path / name, random_features(20, seed=seed))).fingerprint
        for name, seed in [("a", 0), ("b", 0), ("c", 1)]
    )
    assert first == moved != other


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "no records"),
        (lambda data: data[:-1], "record 20 is cut short"),
        (lambda data: data + b"abc", "record 21 is cut short"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "record 20 is corrupt"),
        (lambda data: b"Some text, and no records.\n", "not an uncompressed TFRecord"),
    ],
)
def test_damaged_files_are_named(tmp_path, damage, message):
    path = tmp_path / "a"
    path.write_bytes(damage(b"".join(encode_records(random_features(20)))))
    with pytest.raises(UserError, match=message):
        Records(str(path)).take(np.arange(20))


def test_any_changed_byte_is_an_error(tmp_path):
    data = b"".join(encode_records(random_features(2, 2, 1)))
    for at in range(len(data)):
        (tmp_path / "a").write_bytes(data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :])
        with pytest.raises(UserError):
            Records(str(tmp_path / "a")).take(np.arange(2))


def test_other_kinds_of_records_are_refused(tmp_path):
    path = write_with_tensorflow(tmp_path / "a", {"input_ids": np.ones((2, 8), int)})
    with pytest.raises(UserError, match="not a pretraining record: it lacks input_mask"):
        Records(path)
    with tf.io.TFRecordWriter(path) as writer:
        writer.write(b"\xff\xff no protocol buffer")
    with pytest.raises(UserError, match="not a pretraining record"):
        Records(path)


def test_mixed_lengths_are_refused_on_opening(tmp_path):
    write(tmp_path / "a", random_features(3, length=16))
    write(tmp_path / "b", random_features(3, length=32))
    with pytest.raises(UserError, match=r"b, record 1: input_ids has length 32, but .* 16"):
        Records(str(tmp_path))


@pytest.mark.parametrize("value", [-1, 2**32 + 5])
def test_an_id_that_int32_cannot_hold_is_refused(tmp_path, value):
    features = random_features(3)._asdict()
    features["input_ids"] = features["input_ids"].astype(np.int64)
    features["input_ids"][2, 5] = value
    records = Records(write_with_tensorflow(tmp_path / "a", features))
    with pytest.raises(UserError, match="record 3: input_ids holds"):
        records.take(np.array([2, 0]))
