"""Matrix Market files and the other forms that a matrix comes in."""

import bz2
import gzip
import tracemalloc

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from tilewright.ops.sparse.limits import MAX_ENTRIES, MAX_EXTENT
from tilewright.ops.sparse.matrices import canonical
from tilewright.ops.sparse.matrix_market import MAX_FILE_BYTES

GENERAL = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = GENERAL + "% a comment\n2 3 3\n1 1 1.5\n2 3 -250\n1 2 4\n"


@pytest.fixture
def read(tmp_path):
    def read(content, suffix=""):
        path = tmp_path / f"operator.mtx{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return canonical(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.upper(),
        "\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.replace(" ", "\t "),
        CLEAN.rstrip() + " ",
        CLEAN.replace("general", "general%"),
        CLEAN.replace("-250", "-2.5D+02").replace("1.5", "+1.5"),
        CLEAN + "% the end\n",
        CLEAN.replace("a comment", "by Müller\x85 1 1 1").encode("latin-1"),
        CLEAN.replace("a comment", "by Åsa"),
    ],
)
def test_files_as_people_save_them(read, text):
    assert read(text).toarray().tolist() == [[1.5, 4, 0], [0, 0, -250]]


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("coordinate real symmetric", "2 2 2\n1 1 1\n2 1 3", [[1, 3], [3, 0]]),
        ("coordinate real skew-symmetric", "2 2 1\n2 1 3", [[0, -3], [3, 0]]),
        ("coordinate pattern general", "2 2 2\n1 2\n2 2", [[0, 1], [0, 1]]),
        ("coordinate pattern symmetric", "2 2 1\n2 1", [[0, 1], [1, 0]]),
        ("coordinate integer general", "1 2 2\n1 2 -7\n1 2 2", [[0, -5]]),
        ("coordinate real general", "1 2 0", [[0, 0]]),
        ("array real general", "2 3\n1\n2\n3\n0\n5\n6", [[1, 3, 5], [2, 0, 6]]),
        ("array real symmetric", "2 2\n1\n2\n3", [[1, 2], [2, 3]]),
        ("array real skew-symmetric", "2 2\n2", [[0, -2], [2, 0]]),
        ("array real general", "0 3", []),
    ],
)
def test_each_form(read, kind, body, expected):
    assert read(f"%%MatrixMarket matrix {kind}\n{body}").toarray().tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ":1: expected '%%MatrixMarket"),
        ("1 1 1\n", ":1: expected '%%MatrixMarket"),
        (GENERAL, ":2: expected the numbers of rows"),
        (GENERAL + "2 -2 1\n", ":2: expected the numbers of rows"),
        (GENERAL + "2 2 1\n1 1 1,5\n", ":3: expected a row, a column, a real number, found '1 1 1,5'"),
        (GENERAL + "2 2 1\n1 1 1 7\n", ":3: expected a row"),
        (GENERAL + "2 2 1\n1 1.5 1.5\n", ":3: expected a row"),
        (GENERAL + "2 2 1\n1 1 1e999\n", ":3: 1e999 is too large"),
        (GENERAL + "2 2 1\n0 1 1\n", r":3: \(0, 1\) is outside 2 x 2"),
        (GENERAL + "2 2 2\n1 1 1\n", ":3: the file ends after 1 of 2"),
        (GENERAL + "2 2 1\n1 1 1\n2 2 1\n", ":4: more than the 1 entries"),
        (GENERAL + "2 2 99999999999\n", ":2: 99999999999 entries are past the limit"),
        (GENERAL + "99999999999 2 1\n1 1 1\n", ":2: 99999999999 x 2 is past the limit"),
        (GENERAL.replace("real", "integer") + "2 2 1\n1 1 1.5\n", ":3: expected .* an integer"),
        (GENERAL.replace("real", "complex") + "2 2 1\n1 1 1 1\n", ":1: .*not supported"),
        (GENERAL.replace("general", "symmetric") + "2 3 0\n", ":2: a symmetric matrix must be square"),
        (GENERAL.replace("general", "symmetric") + "2 2 2\n1 2 1\n2 1 1\n", ":4: .*only one side"),
        (CLEAN.encode("utf-16"), ":1: expected .* in ASCII or UTF-8"),
        (GENERAL.encode() + b"2 2 1\n1 1 1\xa0000\n", ":3: expected a row"),
        (
            GENERAL.replace("real", "unsigned-integer") + "2 2 1\n1 1 -1\n",
            ":3: expected .* an unsigned integer",
        ),
        (GENERAL.replace("real general", "unsigned-integer skew-symmetric"), ":1: unsigned integers cannot"),
    ],
)
def test_malformed_files_are_named(read, content, message):
    with pytest.raises(ValueError, match=r"operator\.mtx" + message):
        read(content)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("dtype", [np.uint32, np.uint64, np.int64])
def test_integers_as_scipy_writes_them(tmp_path, form, dtype):
    matrix = np.array([[np.iinfo(dtype).max, 0, 3], [np.iinfo(dtype).min, 7, 0]], dtype)
    scipy.io.mmwrite(tmp_path / "operator.mtx", form(matrix))
    assert (canonical(tmp_path / "operator.mtx").toarray() == matrix.astype(float)).all()


@pytest.mark.parametrize(("suffix", "compress"), [(".gz", gzip.compress), (".bz2", bz2.compress)])
def test_compressed_files(read, suffix, compress):
    packed = compress(CLEAN.encode())
    assert read(packed, suffix).toarray().tolist() == [[1.5, 4, 0], [0, 0, -250]]
    for damaged in (packed[:-9], packed[:20] + bytes(9) + packed[29:], CLEAN):
        with pytest.raises(ValueError, match=rf"operator\.mtx\{suffix}: cannot be decompressed"):
            read(damaged, suffix)


def test_the_limit_holds_for_decompressed_bytes(read):
    with pytest.raises(ValueError, match=r"operator\.mtx\.gz: decompresses to more than the limit"):
        read(gzip.compress(CLEAN.encode()) + gzip.compress(b" " * (MAX_FILE_BYTES // 64)) * 64, ".gz")


def test_a_short_compressed_file_needs_little_memory(read):
    packed = gzip.compress(CLEAN.encode())
    tracemalloc.start()
    matrix = read(packed, ".gz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert matrix.nnz == 3 and peak < 4 << 20


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.mtx: No such file"):
        canonical(str(tmp_path / "absent.mtx"))


def test_entries_are_sorted_and_summed_and_zeros_kept():
    given = scipy.sparse.coo_array((np.array([100, 0, 100, 1], np.int8), ([1, 0, 1, 0], [0, 2, 0, 1])))
    matrix = canonical(given)
    assert (matrix.data.tolist(), matrix.indices.tolist()) == ([1, 0, 200], [1, 2, 0])
    assert given.nnz == 4


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_every_scipy_format(form):
    dense = np.array([[0, 2.0, 0], [1, 0, 3]])
    assert (canonical(scipy.sparse.csr_matrix(dense).asformat(form)).toarray() == dense).all()


@pytest.mark.parametrize(
    ("matrix", "error"),
    [
        (np.ones(3), ValueError),
        (np.ones((2, 2), complex), TypeError),
        (None, TypeError),
        (scipy.sparse.coo_array((MAX_EXTENT + 1, 1)), ValueError),
        (np.broadcast_to(1.0, (1025, MAX_ENTRIES // 1024)), ValueError),
        (scipy.sparse.csr_array(([1.0], [7], [0, 1]), shape=(1, 2)), ValueError),
        (scipy.sparse.csc_array(([1.0], [1 << 30], [0, 1]), shape=(2, 1)), ValueError),
    ],
)
def test_bad_matrices(matrix, error):
    with pytest.raises(error):
        canonical(matrix)
