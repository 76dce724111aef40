import numpy as np
import polars as pl

from curation.similarity.kmeans import assign_clusters, fit_centroids
from curation.similarity.vectors import compute_cosines, pack_vectors, quantize_vectors, unpack_vectors


def test_quantized_cosines_are_close_and_independent_of_the_block():
    floats = np.random.default_rng(0).standard_normal((300, 256))
    floats /= np.linalg.norm(floats, axis=1, keepdims=True)
    cosines = compute_cosines(vectors := quantize_vectors(floats), vectors)
    np.testing.assert_allclose(cosines, floats @ floats.T, atol=0.004)
    assert (compute_cosines(vectors[7:8], vectors[100:133]) == cosines[7:8, 100:133]).all()


def test_packing_survives_slices_and_chunks():
    for width in (2, 64):  # Polars stores up to 12 bytes inline.
        vectors = np.random.default_rng(0).integers(-127, 128, (9, width), np.int8)
        column = pl.concat([pack_vectors(vectors[:4]), pack_vectors(vectors[4:])])
        assert (unpack_vectors(column[2:7][::-1]) == vectors[2:7][::-1]).all()
    assert unpack_vectors(pack_vectors(unpack_vectors(column.clear()))).shape == (0, 0)


def test_separate_clusters_are_found():
    generator, labels = np.random.default_rng(0), np.arange(600) % 6
    vectors = quantize_vectors(np.eye(32)[labels] + generator.normal(0, 0.01, (600, 32)))
    indices, cosines = assign_clusters(vectors, fit_centroids(vectors, 6))
    assert len(set(zip(labels, indices, strict=True))) == len(set(indices)) == 6
    assert cosines.min() > 0.99


def test_repeated_and_zero_vectors_give_fewer_centroids():
    vectors = quantize_vectors(np.array([[1, 0], [0, 1], [0, 0]] * 10, float))
    assert sorted(fit_centroids(vectors, 5).tolist()) == [[0, 127], [127, 0]]
    assert fit_centroids(vectors[2::3], 5).shape == (1, 2)
