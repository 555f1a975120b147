"""The metrics against bob.measure and pyeer. bob.measure 6.1.1 pins NumPy 1, but runs on NumPy 2."""

import bob.measure as bob
import numpy as np
from pyeer import eer_stats as pyeer
from scipy.special import ndtr

from benchmarks.tools import Timing, format_duration, format_table
from gaborpls.evaluation import metrics
from gaborpls.evaluation.benchmark import measure_minimum_time

# bob.measure's AUC calls it by the name that NumPy 2.4 removed.
np.trapz = np.trapezoid  # noqa: NPY201


def measure_time(function):
    return Timing(*measure_minimum_time(function, max_runs=5))


def compute_area(far, frr):
    return np.trapezoid(frr - 1, far)


def measure_verification(genuine_count, impostor_count):
    """Yield each metric's name, a tolerance, and the timings of gaborpls, bob.measure and pyeer."""
    rng = np.random.default_rng(0)
    genuine = rng.normal(3, 1, genuine_count)
    impostor = rng.normal(0, 1, impostor_count)
    scores = {"genuine": genuine, "impostor": impostor}
    # pyeer derives every metric from its ROC, which is timed once and added to each.
    roc_seconds, (_, fmr, fnmr) = measure_time(lambda: pyeer.calculate_roc(genuine, impostor))

    def compare_libraries(name, tolerance, function, bob_function, pyeer_function=None):
        pyeer_timing = None
        if pyeer_function:
            seconds, result = measure_time(pyeer_function)
            pyeer_timing = Timing(roc_seconds + seconds, result)
        return name, tolerance, measure_time(function), measure_time(bob_function), pyeer_timing

    rate_resolution = 1 / min(genuine_count, impostor_count)
    yield compare_libraries(
        "FAR and FRR",
        0,
        lambda: metrics.error_rates(**scores, threshold=1.5),
        lambda: bob.farfrr(impostor, genuine, 1.5),
    )
    yield compare_libraries(
        "EER",
        rate_resolution,
        lambda: metrics.eer(**scores),
        lambda: bob.eer(impostor, genuine),
        lambda: pyeer.get_eer_values(fmr, fnmr)[3],
    )
    yield compare_libraries(
        "EER threshold",
        1e-9,
        lambda: metrics.threshold_at_eer(**scores),
        lambda: bob.eer_threshold(impostor, genuine),
    )
    yield compare_libraries(
        "Verification rate at FAR 0.01",
        1e-3 + 10 * rate_resolution,
        lambda: metrics.verification_rate(**scores, far=0.01),
        lambda: 1 - bob.farfrr(impostor, genuine, bob.far_threshold(impostor, genuine, 0.01))[1],
        lambda: 1 - pyeer.get_fmr_op(fmr, fnmr, 0.01)[1],
    )
    yield compare_libraries(
        "AUC",
        1e-3,
        lambda: metrics.auc(**scores),
        lambda: bob.roc_auc_score(impostor, genuine),
        lambda: pyeer.calculate_roc_auc(fmr, fnmr),
    )
    # The libraries sample different points on a curve, so curves are compared by their area.
    yield compare_libraries(
        "ROC, 100 points",
        1e-2,
        lambda: compute_area(*metrics.roc(**scores, points=100)[:2]),
        lambda: compute_area(*bob.roc(impostor, genuine, 100)),
        lambda: compute_area(fmr, fnmr),
    )
    yield compare_libraries(
        "DET, 100 points",
        1e-2,
        lambda: compute_area(*ndtr(metrics.det(**scores, points=100)[:2])),
        lambda: compute_area(*ndtr(bob.det(impostor, genuine, 100))),
    )
    # At weight 1, rounding decides which threshold with FAR 0 bob.measure selects, so that point is omitted.
    yield compare_libraries(
        "EPC, 100 points",
        1e-3 + 10 * rate_resolution,
        lambda: metrics.epc(**scores, test_genuine=genuine, test_impostor=impostor, points=100).hter[:-1],
        lambda: bob.epc(impostor, genuine, impostor, genuine, 100)[1, :-1],
    )


def measure_identification(probe_count, subject_count=1000):
    scores = np.random.default_rng(0).normal(size=(probe_count, subject_count))
    scores[:, 0] += 3
    truth = np.zeros(probe_count, int)
    pairs = [
        (row[1:], row[:1]) for row in scores
    ]  # bob.measure takes each probe's (impostor, genuine) scores
    timing = measure_time(lambda: metrics.cmc(scores=scores, truth=truth))
    bob_timing = measure_time(lambda: bob.cmc(pairs))
    yield "CMC", 0, timing, bob_timing, None

    truth[::2] = metrics.NONMATED_INDEX
    pairs[::2] = [(row, None) for row in scores[::2]]
    timing = measure_time(lambda: metrics.open_set_rates(scores=scores, truth=truth, threshold=3.5))
    bob_timing = measure_time(
        lambda: (bob.detection_identification_rate(pairs, 3.5), bob.false_alarm_rate(pairs, 3.5))
    )
    yield "Open-set rates", 0, timing, bob_timing, None


def report_ratios(score_count=10_000_000):
    list(measure_verification(20_000, 20_000))  # Numba compiles bob.measure on first use.
    comparisons_by_case = {
        "Balanced": measure_verification(score_count // 2, score_count // 2),
        "1% genuine": measure_verification(score_count // 100, score_count - score_count // 100),
        "1,000 subjects": measure_identification(score_count // 1000),
    }
    rows = []
    for case, comparisons in comparisons_by_case.items():
        for name, tolerance, (seconds, actual), *peer_timings in comparisons:
            for _, expected in filter(None, peer_timings):
                np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance + 1e-12, err_msg=name)
            peer_cells = (format_duration(timing.seconds) if timing else "-" for timing in peer_timings)
            speedup = min(timing.seconds for timing in peer_timings if timing) / seconds
            rows.append((case, name, format_duration(seconds), *peer_cells, f"{speedup:.1f}x"))
    header = ["Scores", "Metric", "gaborpls", "bob.measure", "pyeer", "Speedup over the faster"]
    return format_table(header, rows, 2)
