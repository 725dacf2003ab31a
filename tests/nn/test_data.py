"""Data sets and loaders. PyTorch is held to the same expectations."""

import collections

import numpy as np
import pytest
from probes import plain

import aotgrad

Pair = collections.namedtuple("Pair", "image label")


@pytest.fixture(params=["aotgrad", "torch"])
def library(request):
    return pytest.importorskip("torch") if request.param == "torch" else aotgrad


def numbered(library, count=5):
    return library.utils.data.TensorDataset(library.arange(count), library.arange(count) * 0.5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": 2}, [[0, 1], [2, 3], [4]]),
        ({"batch_size": 2, "drop_last": True}, [[0, 1], [2, 3]]),
        ({"batch_size": 2, "sampler": [4, 4, 1]}, [[4, 4], [1]]),
        ({"batch_sampler": [[3], [0, 2]]}, [[3], [0, 2]]),
        ({"batch_size": None}, [0, 1, 2, 3, 4]),
    ],
)
def test_batches(library, options, expected):
    loader = library.utils.data.DataLoader(numbered(library), **options)
    assert [plain(labels) for labels, _ in loader] == [plain(halves * 2) for _, halves in loader] == expected
    assert len(loader) == len(expected)


def test_each_epoch_has_a_new_order_that_the_generator_decides(library):
    def epochs(seed):
        generator = library.Generator().manual_seed(seed)
        loader = library.utils.data.DataLoader(numbered(library, 20), 20, shuffle=True, generator=generator)
        return [next(iter(loader))[0].tolist() for _ in range(2)]

    first, second = epochs(0)
    assert sorted(first) == sorted(second) == list(range(20))
    assert first != second
    assert epochs(0) == [first, second] != epochs(1)


def test_samples_keep_their_structure(library):
    samples = [{"pair": Pair(np.full(2, n, np.float32), n), "rest": (n / 2, str(n), n > 0)} for n in range(2)]
    (batch,) = library.utils.data.DataLoader(samples, 2)
    (image, label), (half, name, flag) = batch["pair"], batch["rest"]
    assert plain([batch["pair"].image, label, half, name, flag]) == [
        [[0, 0], [1, 1]],
        [0, 1],
        [0, 0.5],
        ["0", "1"],
        [0, 1],
    ]
    assert [each.dtype for each in (image, label, half, flag)] == [
        library.float32,
        library.int64,
        library.float64,
        library.bool,
    ]


def test_a_stream_is_batched_and_padded(library):
    class Stream(library.utils.data.IterableDataset):
        def __iter__(self):
            return (library.ones(length) for length in (1, 2, 1))

    loader = library.utils.data.DataLoader(Stream(), 2, collate_fn=library.nn.utils.rnn.pad_sequence)
    assert plain(list(loader)) == [[[1, 1], [0, 1]], [[1]]]


@pytest.mark.parametrize("lengths", [[6, 3, 2], [0.5, 0.25, 0.25]])
def test_a_split_shares_out_every_sample(library, lengths):
    data = library.utils.data
    parts = data.random_split(numbered(library, 11), lengths)
    assert list(map(len, parts)) == (lengths if lengths[0] == 6 else [6, 3, 2])
    assert sorted(int(label) for label, _ in data.DataLoader(data.ConcatDataset(parts))) == list(range(11))
    assert next(iter(data.DataLoader(parts[0], 6)))[0].tolist() == parts[0].indices


def test_random_samplers(library):
    data = library.utils.data
    assert sorted(data.SubsetRandomSampler([7, 3, 5])) == [3, 5, 7]
    assert sorted(data.RandomSampler(range(2), num_samples=4)) == [0, 0, 1, 1]
    assert set(data.RandomSampler(range(2), replacement=True, num_samples=60)) == {0, 1}
    assert set(data.WeightedRandomSampler([1, 0, 1], 60)) == {0, 2}


@pytest.mark.parametrize(
    ("error", "use"),
    [
        (AssertionError, lambda t: t.utils.data.TensorDataset(t.ones(2), t.ones(3))),
        (ValueError, lambda t: t.utils.data.random_split(range(5), [2, 2])),
        (ValueError, lambda t: t.utils.data.DataLoader(range(5), 0)),
        (ValueError, lambda t: t.utils.data.DataLoader([], shuffle=True)),
        (ValueError, lambda t: t.utils.data.DataLoader(range(5), shuffle=True, sampler=[0])),
        (RuntimeError, lambda t: t.utils.data.default_collate([[1], [1, 2]])),
        (TypeError, lambda t: t.utils.data.default_collate([None])),
    ],
)
def test_mistakes_raise(library, error, use):
    with pytest.raises(error):
        use(library)


@pytest.mark.parametrize(("total", "ranks"), [(7, 3), (6, 2), (2, 5)])
@pytest.mark.parametrize("drop_last", [False, True])
def test_the_ranks_shares_are_pytorchs(total, ranks, drop_last):
    def shares(library):
        options = {"shuffle": False, "drop_last": drop_last}
        samplers = [library.utils.data.DistributedSampler(range(total), ranks, r, **options) for r in range(ranks)]
        return [(len(each), list(each)) for each in samplers]

    assert shares(aotgrad) == shares(pytest.importorskip("torch"))


def test_shuffled_shares_cover_the_data_and_follow_the_epoch():
    samplers = [aotgrad.utils.data.distributed.DistributedSampler(range(20), 2, rank) for rank in (0, 1)]
    first = list(map(list, samplers))
    assert sorted(first[0] + first[1]) == list(range(20)) and list(samplers[0]) == first[0]
    samplers[0].set_epoch(1)
    assert list(samplers[0]) != first[0]
    with pytest.raises(ValueError, match="init_process_group"):
        aotgrad.utils.data.DistributedSampler(range(20))


@pytest.mark.parametrize("given_to", ["Subset", "Subset of a Subset", "sampler"])
@pytest.mark.parametrize("kind", ["tensor", "tensors", "array"])
def test_positions_in_a_tensor_or_an_array_choose_rows(library, given_to, kind):
    data, order = library.utils.data, library.tensor([3, 1, 0, 2, 1])
    order = {"tensor": order, "tensors": list(order), "array": order.numpy()}[kind]
    rows = data.TensorDataset(library.arange(16).view(4, 4))
    subset = data.Subset(data.Subset(rows, library.arange(4)) if "of" in given_to else rows, order)
    loader = data.DataLoader(rows, 2, sampler=order) if given_to == "sampler" else data.DataLoader(subset, 2)
    assert [batch[:, 0].tolist() for (batch,) in loader] == [[12, 4], [0, 8], [4]]


def test_a_data_set_may_fetch_a_whole_batch(library):
    class Batched(library.utils.data.Dataset):
        def __getitems__(self, indices):
            return [sum(indices)] * len(indices)

    loader = library.utils.data.DataLoader(library.utils.data.Subset(Batched(), [5, 7, 1]), 2)
    assert plain(list(loader)) == [[12, 12], [1]]


def test_a_mapping_keeps_its_class(library):
    sample, data = collections.OrderedDict(a=1), library.utils.data
    assert {type(*data.DataLoader([sample], size)) for size in (1, None)} == {collections.OrderedDict}
    assert sample == {"a": 1}


@pytest.mark.parametrize("name", ["batch_size", "sampler", "dataset"])
def test_what_the_samplers_were_built_on_cannot_be_changed(library, name):
    with pytest.raises(ValueError, match=f"{name}.* should not be set"):
        setattr(library.utils.data.DataLoader(range(7), 3), name, 2)


@pytest.mark.parametrize(
    ("batch", "dtype"),
    [([0, 0.5], "float32"), ([np.float32(1), 0.0], "float32"), ([0.5, 0], "float64"), ([1, 2], "int64")],
)
def test_the_dtype_of_mixed_numbers(library, batch, dtype):
    assert library.utils.data.default_collate(batch).dtype is getattr(library, dtype)


def test_a_read_only_mapping_is_collated(library):
    class Frozen(dict):
        def update(self, *_):
            raise TypeError("frozen")

    assert library.utils.data.default_collate([Frozen(a=1), Frozen(a=2)])["a"].tolist() == [1, 2]


def test_a_pass_has_a_length_and_streams_can_be_added(library):
    class Stream(library.utils.data.IterableDataset):
        def __iter__(self):
            return iter([np.array(["a"])])

    assert len(iter(library.utils.data.DataLoader(range(7), 3))) == 3
    assert plain(list(library.utils.data.DataLoader(Stream() + Stream(), None))) == [["a"], ["a"]]
