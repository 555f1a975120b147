import json
from fractions import Fraction

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve, top_k_accuracy_score

from gaborpls.errors import GaborplsWarning, InputError
from gaborpls.evaluation import metrics
from gaborpls.evaluation.score_files import read_labelled_scores, read_scores

ignore_warnings = pytest.mark.filterwarnings("ignore::gaborpls.errors.GaborplsWarning")
tied_scores = st.lists(st.integers(-6, 6), min_size=1, max_size=30).map(lambda s: np.array(s, float))
REFERENCE_DATASETS = [f"bob_measure/{name}" for name in ("nonsep", "dev-1", "dev-2", "test-1", "test-2")] + [
    f"pyeer/non_hist/exp{index}" for index in (1, 2, 3)
]


@pytest.fixture(scope="module")
def expected(data):
    return json.loads((data / "scores/expected.json").read_text())


def load_scores(data, name):
    stem = data / "scores" / name
    if name.startswith("pyeer"):
        pair = read_scores(f"{stem}_true.txt"), read_scores(f"{stem}_false.txt")
    elif name.endswith("sep"):
        pair = read_scores(f"{stem}-positives.txt"), read_scores(f"{stem}-negatives.txt")
    else:
        pair = read_labelled_scores(f"{stem}.txt", drop_nan=True)
    return dict(zip(("genuine", "impostor"), pair, strict=True))


def load_published_arrays(data, name):
    with h5py.File(data / f"scores/bob_measure/{name}.hdf5") as file:
        return {key: value[()] for key, value in file.items()}


def make_gaussian_scores(n_genuine, n_impostor, seed=0):
    rng = np.random.default_rng(seed)
    return {"genuine": rng.normal(2, 1, n_genuine), "impostor": rng.normal(0, 1, n_impostor)}


def concatenate_with_labels(genuine, impostor):
    return np.repeat([1, 0], [len(genuine), len(impostor)]), np.concatenate([genuine, impostor])


def compute_exact_operating_points(genuine, impostor):
    """Return the FAR and FRR as fractions at every threshold, strictest first."""
    points = []
    for threshold in sorted({*genuine, *impostor, np.inf}, reverse=True):
        far = Fraction(int(sum(impostor >= threshold)), len(impostor))
        frr = Fraction(int(sum(genuine < threshold)), len(genuine))
        points.append((far, frr))
    return points


@ignore_warnings
@pytest.mark.parametrize("name", REFERENCE_DATASETS)
def test_metrics_match_bob_measure_and_pyeer(data, expected, name):
    scores = load_scores(data, name)
    bob, pyeer = expected["computed_with_peers"][name].values()
    result = metrics.summary(**scores, fars=[0])
    assert {key: result[key] for key in bob} == pytest.approx(bob, rel=1e-12)
    assert result["eer"] == metrics.eer(**scores) == pytest.approx((bob["far"] + bob["frr"]) / 2)
    assert metrics.threshold_at_eer(**scores) == pytest.approx(bob["eer_threshold"], rel=1e-12)
    assert 1 - result["verification"][0]["rate"] == pytest.approx(pyeer["fmr0"])
    # pyeer's curve stops before the threshold that rejects everything, and omits the last triangle.
    curve = metrics.roc(**scores)
    omitted_area = curve.far[-2] * (1 - curve.frr[-2]) / 2
    assert result["auc"] - omitted_area == pytest.approx(pyeer["auc"], abs=1e-12)
    for key, target in ("fmr100", 0.01), ("fmr1000", 0.001):
        nearest_far = curve.far[np.abs(curve.far - target).argmin()]  # pyeer may exceed the target.
        assert 1 - metrics.verification_rate(**scores, far=nearest_far) == pytest.approx(pyeer[key])


@ignore_warnings
def test_thresholds_and_rates_match_published_values(data, expected):
    linsep = load_scores(data, "bob_measure/linsep")
    values = expected["published"]["linsep"]
    assert metrics.threshold_at_eer(**linsep) == pytest.approx(values["eer_threshold"])
    assert metrics.threshold_at_min_error(**linsep) == pytest.approx(values["min_hter_threshold"])
    assert list(metrics.error_rates(**linsep, threshold=3)) == values["far_frr_at_3.0"]
    nonsep = load_scores(data, "bob_measure/nonsep")
    values = expected["published"]["nonsep"]
    assert metrics.auc(**nonsep) == pytest.approx(values["roc_auc"])
    for target, far, frr in zip(values["requested_far"], values["far"], values["frr"], strict=True):
        threshold = metrics.threshold_at_far(impostor=nonsep["impostor"], far=target)
        assert metrics.error_rates(**nonsep, threshold=threshold) == (far, frr)


@pytest.mark.parametrize("name", ["roc", "det"])
def test_curve_contains_every_published_point(data, name):
    curve = getattr(metrics, name)(**load_scores(data, "bob_measure/nonsep"))
    actual = np.column_stack([curve.far, curve.frr])
    reference = load_published_arrays(data, f"nonsep-{name}")["array"].T
    # bob.measure approximates the normal deviate, with the largest error at rates of 0 and 1.
    is_same_point = np.isclose(actual[:, None], reference, rtol=1e-4, atol=1e-8).all(axis=2)
    assert is_same_point.any(axis=0).all()


def test_epc_matches_published_values(data):
    genuine, impostor = load_scores(data, "bob_measure/nonsep").values()
    curve = metrics.epc(
        genuine=genuine[:25],
        impostor=impostor[:25],
        test_genuine=genuine[25:],
        test_impostor=impostor[25:],
        points=100,
    )
    np.testing.assert_allclose(curve, load_published_arrays(data, "nonsep-epc")["array"])


def test_cmc_matches_published_values(data, expected):
    scores = np.loadtxt(data / "scores/bob_measure/test-cmc.txt")
    curve = metrics.cmc(scores=scores, truth=np.zeros(len(scores), int))
    assert curve[:5].tolist() == expected["published"]["test-cmc"]["rank_1_to_5"]


@pytest.mark.parametrize("name", ["test0", "test1", "test2"])
def test_open_set_rates_match_published_values(data, expected, name):
    arrays = load_published_arrays(data, f"{name}-open-set")
    nonmated_scores = [arrays[f"data-neg-{probe}"] for probe in range(9)]
    scores = [
        row if len(row) == 3 else np.append(arrays[f"data-pos-{probe}"], row)
        for probe, row in enumerate(nonmated_scores)
    ]
    truth = [metrics.NONMATED_INDEX if len(row) == 3 else 0 for row in nonmated_scores]
    values = expected["published"]["open_set_at_threshold_0.5"][name]
    assert metrics.open_set_rates(scores=scores, truth=truth, threshold=0.5) == tuple(values.values())


@ignore_warnings
@given(tied_scores, tied_scores)
def test_eer_and_min_error_match_brute_force(genuine, impostor):
    scores = {"genuine": genuine, "impostor": impostor}
    points = compute_exact_operating_points(genuine, impostor)
    far, frr = map(float, min(points, key=lambda point: abs(point[0] - point[1])))
    assert metrics.error_rates(**scores, threshold=metrics.threshold_at_eer(**scores)) == (far, frr)
    assert metrics.eer(**scores) == (far + frr) / 2
    min_error_threshold = metrics.threshold_at_min_error(**scores)
    assert metrics.ter(**scores, threshold=min_error_threshold) == pytest.approx(float(min(map(sum, points))))
    assert (
        metrics.hter(**scores, threshold=min_error_threshold)
        == metrics.ter(**scores, threshold=min_error_threshold) / 2
    )


@ignore_warnings
@given(tied_scores, tied_scores)
def test_roc_and_auc_match_scikit_learn(genuine, impostor):
    far, rate, thresholds = roc_curve(*concatenate_with_labels(genuine, impostor), drop_intermediate=False)
    curve = metrics.roc(genuine=genuine, impostor=impostor)
    np.testing.assert_allclose([curve.far, 1 - curve.frr], [far[::-1], rate[::-1]], atol=1e-15)
    np.testing.assert_array_equal(curve.thresholds[:-1], thresholds[:0:-1])
    area = roc_auc_score(*concatenate_with_labels(genuine, impostor))
    assert metrics.auc(genuine=genuine, impostor=impostor) == pytest.approx(area)


@ignore_warnings
@given(tied_scores, tied_scores, st.floats(0, 1))
def test_far_threshold_minimizes_frr_subject_to_target_far(genuine, impostor, target):
    threshold = metrics.threshold_at_far(impostor=impostor, far=target)
    assert metrics.far(impostor=impostor, threshold=threshold) <= target
    minimum_frr = min(
        frr for far, frr in compute_exact_operating_points(genuine, impostor) if float(far) <= target
    )
    assert metrics.verification_rate(genuine=genuine, impostor=impostor, far=target) == 1 - float(minimum_frr)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_far_threshold_is_exact_despite_rounding(dtype):
    impostor = np.linspace(0, 1, 100, dtype=dtype)
    for count in range(101):  # For example, 0.29 * 100 rounds to just below 29.
        threshold = metrics.threshold_at_far(impostor=impostor, far=count / 100)
        assert np.sum(impostor >= threshold) == count


@ignore_warnings
@given(tied_scores, tied_scores)
def test_distances_are_equivalent_to_negated_similarities(genuine, impostor):
    similarity_arguments = {"genuine": genuine, "impostor": impostor}
    distance_arguments = {"genuine": -genuine, "impostor": -impostor, "distances": True}
    assert metrics.auc(**distance_arguments) == metrics.auc(**similarity_arguments)
    assert metrics.error_rates(**distance_arguments, threshold=-1) == metrics.error_rates(
        **similarity_arguments, threshold=1
    )
    for find_threshold in metrics.threshold_at_eer, metrics.threshold_at_min_error:
        assert find_threshold(**distance_arguments) == -find_threshold(**similarity_arguments)
    far, frr, thresholds = metrics.roc(**similarity_arguments)
    np.testing.assert_array_equal(metrics.roc(**distance_arguments), [far, frr, -thresholds])
    (point,) = metrics.summary(**distance_arguments, fars=[0.3])["verification"]
    assert point["threshold"] == metrics.threshold_at_far(impostor=-impostor, far=0.3, distances=True)
    assert point["far"] == np.mean(-impostor <= point["threshold"]) <= 0.3
    assert point["rate"] == metrics.verification_rate(**similarity_arguments, far=0.3)


@pytest.mark.parametrize("distribution", ["smooth", "tied", "separated", "periodic", "float32"])
def test_eer_is_exact_when_bracketed_by_a_sample(distribution):
    genuine, impostor = make_gaussian_scores(1 << 16, 1 << 17).values()
    if distribution == "tied":
        genuine = genuine.round()
        impostor = impostor.round()
    elif distribution == "separated":
        genuine += 20
    elif (
        distribution == "periodic"
    ):  # The sample contains only the shifted scores, so its bracket excludes the EER.
        impostor[::4] -= 3
    elif distribution == "float32":
        genuine = genuine.astype(np.float32)
        impostor = impostor.astype(np.float32)
    far, rate, _ = roc_curve(*concatenate_with_labels(genuine, impostor), drop_intermediate=False)
    eer_index = np.abs(far + rate - 1).argmin()
    scores = {"genuine": genuine, "impostor": impostor}
    assert metrics.eer(**scores) == (far[eer_index] + 1 - rate[eer_index]) / 2
    assert metrics.hter(**scores, threshold=metrics.threshold_at_eer(**scores)) == metrics.eer(**scores)


def test_subsampled_roc_is_a_subset_with_the_same_area():
    scores = make_gaussian_scores(5000, 50_000)
    full = metrics.roc(**scores)
    subsampled = metrics.roc(**scores, points=400)
    assert len(subsampled.far) <= 400
    assert set(zip(*subsampled[:2], strict=True)) <= set(zip(*full[:2], strict=True))
    assert (subsampled.far[0], subsampled.frr[0], subsampled.far[-1], subsampled.frr[-1]) == (1, 0, 0, 1)
    assert np.trapezoid(subsampled.frr - 1, subsampled.far) == pytest.approx(metrics.auc(**scores), abs=5e-4)


def test_summary_is_json_serializable_and_defaults_to_measurable_fars():
    result = json.loads(json.dumps(metrics.summary(**make_gaussian_scores(100, 1000)), allow_nan=False))
    assert [point["far"] for point in result["verification"]] == [0.1, 0.01, 0.001]


def test_identification_matches_scikit_learn():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2000, 37))
    truth = rng.integers(37, size=2000)
    scores[np.arange(2000), truth] += 2
    for k in 1, 2, 10:
        rate = top_k_accuracy_score(truth, scores, k=k)
        assert metrics.rank_k(scores=scores, truth=truth, k=k) == rate
        assert metrics.rank_k(scores=-scores, truth=truth, k=k, distances=True) == rate
    assert metrics.rank_k(scores=scores, truth=truth, k=99) == 1


def test_dir_requires_both_rank_and_threshold():
    search = {"scores": [[1, 5], [3, 5], [2, 1], [2, 9], [3, 9]], "truth": [0, 0, 0, -1, -1]}
    assert metrics.open_set_rates(**search, threshold=2, distances=True) == (1 / 3, 0.5)
    assert metrics.open_set_rates(**search, threshold=2, k=2, distances=True) == (2 / 3, 0.5)


def test_fpir_threshold_generalizes_to_held_out_probes():
    calibration_scores, held_out_scores = np.random.default_rng(0).normal(size=(2, 1000, 1000))
    threshold = metrics.threshold_at_false_alarm(strangers=calibration_scores, false_alarm=0.05)
    assert np.mean((calibration_scores >= threshold).any(axis=1)) == 0.05
    assert np.mean((held_out_scores >= threshold).any(axis=1)) == pytest.approx(0.05, abs=0.025)


@pytest.mark.filterwarnings("error")
def test_constant_scores_give_chance_level():
    scores = {"genuine": [3] * 4, "impostor": [3] * 7}
    assert metrics.eer(**scores) == metrics.auc(**scores) == 0.5
    assert metrics.error_rates(**scores, threshold=3) == (1, 0)
    assert metrics.cmc(scores=np.ones((3, 3)), truth=[0, 1, 2]).tolist() == [0, 0, 1]


def test_too_few_impostors_warn():
    with pytest.warns(GaborplsWarning, match="too few impostor scores.*10,000"):
        assert metrics.verification_rate(genuine=[0.8, 0.9], impostor=[0.1, 0.2], far=1e-4) == 1


@pytest.mark.parametrize("metric", [metrics.eer, metrics.auc, metrics.roc, metrics.summary])
def test_reversed_polarity_warns(metric):
    with pytest.warns(GaborplsWarning, match="polarity appears reversed"):
        metric(genuine=[0.1, 0.2], impostor=[0.8, 0.9])
    with pytest.warns(GaborplsWarning, match="omit distances"):
        metric(genuine=[0.8, 0.9], impostor=[0.1, 0.2], distances=True)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_score_error_names_the_row(value):
    scores = np.zeros(50_000)
    scores[40_001] = value
    with pytest.raises(InputError, match=r"impostor must be finite.* row 40001"):
        metrics.eer(genuine=[1], impostor=scores)
    with pytest.raises(InputError, match=r"genuine must be finite.* row 40001"):
        metrics.frr(genuine=scores, threshold=0)
    with pytest.raises(InputError, match=r"scores must be finite.* row 4000\."):
        metrics.cmc(scores=scores.reshape(-1, 10), truth=[0] * 5000)


@pytest.mark.parametrize(
    ("metric", "arguments", "message"),
    [
        (metrics.eer, {"genuine": [], "impostor": [1]}, "genuine must contain at least one score"),
        (metrics.eer, {"genuine": [[1, 2]], "impostor": [1]}, r"genuine must have shape \(n_scores,\)"),
        (metrics.eer, {"genuine": ["a"], "impostor": [1]}, "genuine must be an array of real numbers"),
        (metrics.far, {"impostor": [1], "threshold": np.nan}, "threshold must be a number; got NaN"),
        (metrics.threshold_at_far, {"impostor": [1], "far": 5}, "0.01 for 1%"),
        (metrics.cmc, {"scores": [[1, 2]], "truth": ["a"]}, "1 integers"),
        (metrics.cmc, {"scores": [[1, 2]], "truth": [2]}, "from 0 to 1"),
        (metrics.cmc, {"scores": [[1, 2]], "truth": [-1]}, "open_set_rates"),
        (metrics.rank_k, {"scores": [[1, 2]], "truth": [0], "k": 0}, "at least 1"),
        (metrics.open_set_rates, {"scores": [[1, 2]], "truth": [0], "threshold": 0}, "mated and non-mated"),
        (metrics.rate_interval, {"rate": 0.5, "trials": 4, "confidence": 95}, "such as 0.95"),
        (metrics.threshold_at_false_alarm, {"strangers": [[1]], "false_alarm": 5}, "^false_alarm .* 5"),
        (metrics.hter_interval, {"far": 0, "frr": 2, "n_genuine": 1, "n_impostor": 1}, "^frr .* 2"),
        (
            metrics.epc,
            {"genuine": [1], "impostor": [0], "test_genuine": [], "test_impostor": [0]},
            "^test_genuine must",
        ),
    ],
)
def test_invalid_argument_error_states_the_requirement(metric, arguments, message):
    with pytest.raises(InputError, match=message):
        metric(**arguments)


@pytest.mark.parametrize("convert", [np.float32, np.float64, np.array, Fraction])
def test_fractions_accept_numpy_scalars_and_0d_arrays(convert):
    scores = make_gaussian_scores(50, 80)
    fraction = convert(0.25)
    assert metrics.summary(**scores, fars=[fraction]) == metrics.summary(**scores, fars=[0.25])
    assert metrics.rate_interval(fraction, 80) == pytest.approx(metrics.rate_interval(0.25, 80))


@pytest.mark.parametrize("k", [np.uint8(1), np.int64(1), True])
def test_rank_accepts_any_integer_type(k):
    assert metrics.rank_k(scores=[[9, 2], [7, 5]], truth=[0, 1], k=k) == 0.5


def test_read_only_views_are_accepted():
    scores = make_gaussian_scores(50, 80)
    views = {name: np.broadcast_to(array[::-1], array.shape) for name, array in scores.items()}
    assert metrics.summary(**views) == metrics.summary(**scores)


@pytest.mark.parametrize("error_count", [0, 7, 50])
def test_rate_interval_matches_scipy(error_count):
    wilson = stats.binomtest(error_count, 50).proportion_ci(0.9, method="wilson")
    assert metrics.rate_interval(error_count / 50, 50, confidence=0.9) == pytest.approx(tuple(wilson))


def test_hter_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    trial_counts = [1000, 200]
    measured_rates = rng.binomial(trial_counts, [0.1, 0.04], (2000, 2)) / trial_counts
    intervals = [
        metrics.hter_interval(far=far, frr=frr, n_genuine=200, n_impostor=1000) for far, frr in measured_rates
    ]
    assert np.mean([low <= 0.07 <= high for low, high in intervals]) == pytest.approx(0.95, abs=0.015)


def test_bootstrap_interval_matches_scipy():
    genuine, impostor = make_gaussian_scores(100, 300).values()
    reference = stats.bootstrap(
        (genuine, impostor),
        lambda genuine_sample, impostor_sample: np.mean(genuine_sample[:, None] > impostor_sample),
        n_resamples=1000,
        method="percentile",
        random_state=0,
    ).confidence_interval
    actual = metrics.bootstrap_interval(metrics.auc, genuine=-genuine, impostor=-impostor, distances=True)
    assert actual == pytest.approx(tuple(reference), abs=0.006)
