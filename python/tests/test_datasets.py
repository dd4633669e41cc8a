import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

import lastgood

X = scipy.sparse.random(203, 9, 0.4, "csr", np.float32, np.random.default_rng(0))
IDS = np.arange(203)


@pytest.fixture
def data(run):
    return run.import_dataset("x", X, labels=IDS, page_bytes=512, shards=["raw", "lz4", "lz4hc", "lz4i16hc"])


@pytest.mark.parametrize("source", [X, X.tocoo(), scipy.sparse.csc_array(X), X.toarray().astype(np.float64)])
def test_a_matrix_comes_back(run, source, monkeypatch):
    monkeypatch.setattr("lastgood._data.matrix._SLICE_VALUES", 50)
    data = run.import_dataset(
        "x", source, labels=IDS, weights=IDS + 1, base_margins=-IDS, qids=IDS // 100, page_bytes=512
    )
    entries = X.nnz if scipy.sparse.issparse(source) else source.size
    assert (data.rows, data.columns, data.entries, run.dataset_names()) == (203, 9, entries, ["x"])
    assert (data.to_scipy() != X).nnz == 0 and data.groups.tolist() == [100, 100, 3]
    assert np.array_equal([data.labels, data.weights, data.base_margins, data.qids], [IDS, IDS + 1, -IDS, IDS // 100])
    pages = list(data.pages(columns=20))
    assert len(pages) > 8
    assert all(np.array_equal(page.features[:, :9].toarray(), X[page.labels.astype(int)].toarray()) for page in pages)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, bool])
def test_an_array_equals_its_npy_file(run, tmp_path, dtype):
    floats = np.issubdtype(dtype, np.floating)
    array = np.array([[0, 2, np.nan if floats else 1], [-0.0, 0, 0]]).astype(dtype)
    np.save(tmp_path / "a.npy", array)
    direct, stored = run.import_dataset("a", array), run.import_dataset("b", tmp_path / "a.npy")
    assert direct.entries == stored.entries == (5 if floats else 6)
    assert direct.fingerprint == stored.fingerprint


def test_empty_columns_repeated_indices_and_label_lists(run):
    matrix = scipy.sparse.csr_matrix(([1, 2, 3], [2, 0, 2], [0, 3, 3]), shape=(2, 5))
    data = run.import_dataset("x", matrix, labels=[[1, 3], []], multilabel=True)
    assert data.to_scipy().toarray().tolist() == [[2, 0, 4, 0, 0], [0] * 5] and data.entries == 2
    assert [row.tolist() for row in data.labels] == [[1, 3], []] and data.weights is data.groups is None
    assert matrix.indices.tolist() == [2, 0, 2]


def test_files(run, tmp_path):
    (tmp_path / "a.txt").write_text("1 1:5\n0 2:7\n")
    (tmp_path / "b.txt").write_text("a,y,b\n5,1,2\n3,0,7\n")
    assert run.import_dataset("a", tmp_path / "a.txt", index_base="auto").to_scipy().toarray().tolist() == [
        [5, 0],
        [0, 7],
    ]
    for label in "y", 1:
        assert run.import_dataset("b", tmp_path / "b.txt", format="csv", label=label).labels.tolist() == [1, 0]
    assert run.import_dataset("c", tmp_path / "b.txt", format="csv", label=False).columns == 3


@pytest.mark.parametrize("outside", [False, True])
def test_the_same_content_writes_nothing_and_a_change_is_noticed(run, tmp_path, outside):
    def packs():
        return sorted(tmp_path.rglob("*.pack"))

    # Small pages are stored inline, and would leave no pack to look at.
    wide = scipy.sparse.hstack([X] * 100)
    options = {"labels": IDS, "page_bytes": 100_000, "shard_dirs": [tmp_path / "a", tmp_path / "b"] if outside else []}
    first, before = run.import_dataset("x", wide, groups=[200, 3], **options), packs()
    assert run.import_dataset("x", wide.tocsc(), groups=[200, 3], **options).fingerprint == first.fingerprint
    assert packs() == before != []
    for matrix in wide, wide * 2:
        with pytest.warns(lastgood.RunWarning):
            assert run.import_dataset("x", matrix, groups=[3, 200], **options).fingerprint != first.fingerprint


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (X, {"labels": [1]}, "203 rows"),
        (X, {"groups": [1, 2]}, "add up to 3"),
        (X, {"qids": IDS - 1}, "whole numbers"),
        (X, {"shards": ["zip"]}, "zip"),
        (np.zeros(3), {}, "2-D"),
        ([["a"]], {}, "real numbers"),
        (np.array([[1e300]]), {}, "float32"),
        ("a.txt", {"labels": [1]}, "go with a matrix"),
    ],
)
def test_bad_input_commits_nothing(run, source, options, message):
    with pytest.raises(lastgood.Error, match=message):
        run.import_dataset("x", source, **options)
    assert run.dataset_names() == []


def test_batches_cover_each_epoch_and_resume(run, data):
    batches = data.batches(32, seed=1, dense=True)
    epochs = [np.concatenate([batch.labels for batch in batches]).tolist() for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == IDS.tolist() and epochs[0] != epochs[1]
    next(batches)
    run.commit(1, {"batches": batches})
    state = {"batches": data.batches(32, seed=1)}
    run.resume(state)
    for _ in range(10):
        dense, sparse = next(batches), next(state["batches"])
        assert np.array_equal(dense.features, X[sparse.labels.astype(int)].toarray())
        assert np.array_equal(dense.features, sparse.features.toarray())


@pytest.mark.parametrize("start", [lambda data: data.batches(8), lambda data: lastgood.torch.Loader(data, 8)])
def test_other_data_is_refused_before_anything_is_restored(run, data, start):
    run.commit(1, {"w": np.ones(2), "batches": start(data)})
    state = {"w": np.zeros(2), "batches": start(run.import_dataset("other", X, labels=-IDS))}
    with pytest.raises(lastgood.MismatchError, match="other data"):
        run.resume(state)
    assert not state["w"].any()


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (1, "spawn")])
def test_a_loader_gives_the_same_batches_with_any_workers(run, data, workers, context):
    first, batches = lastgood.torch.Loader(data, 32, seed=3), data.batches(32, seed=3, dense=True)
    for _ in range(3):
        assert np.array_equal(next(first).features, next(batches).features)
    run.commit(1, {"loader": first})
    loader = lastgood.torch.Loader(
        data, 32, seed=3, num_workers=workers, multiprocessing_context=context, collate_fn=lastgood.torch.sparse_rows
    )
    run.resume({"loader": loader})
    for _ in range(12):
        batch, expected = next(loader), next(batches)
        assert np.array_equal(batch.features.to_dense(), expected.features)
        assert np.array_equal(batch.labels, expected.labels)
    loader.close()


def test_ranks_read_each_row_once_and_pickles_notice_a_change(run, data):
    run.set_topology()
    parts = [pickle.loads(pickle.dumps(run.dataset("x", rank=rank, world_size=2))) for rank in range(2)]
    assert sorted(np.concatenate([part.labels for part in parts])) == IDS.tolist()
    pickled = pickle.dumps(data)
    with pytest.warns(lastgood.RunWarning):
        run.import_dataset("x", X)
    with pytest.raises(lastgood.MismatchError, match="changed"):
        pickle.loads(pickled)


def test_another_process_reads_a_live_run_with_numpy_alone(run, data):
    code = """import sys, lastgood
data = lastgood.open(sys.argv[1], readonly=True).dataset("x")
print(data.fingerprint, int(sum(batch.labels.sum() for batch in data.batches(50, dense=True))))
assert not {"scipy", "torch", "xgboost"} & set(sys.modules)"""
    output = subprocess.check_output([sys.executable, "-c", code, run.path], text=True)
    assert output.split() == [data.fingerprint, str(IDS.sum())]
