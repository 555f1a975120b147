"""Protocol results as built-in types, for JSON or a table."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gaborpls.evaluation import metrics
from gaborpls.evaluation.protocols import Trial, VerificationResult


def summarize_trials(trials: Iterable[Trial]) -> dict[str, Any]:
    """Average the rates over `trials`, which must have equal shapes."""
    trial_rates = []
    for trial in trials:
        cmc = trial.cmc
        max_rank = min(5, len(cmc))
        trial_rates.append((cmc[0], cmc[max_rank - 1], metrics.eer(**trial.split_scores().keywords)))
    rank1, rank5, eer = np.array(trial_rates).T
    return {
        "people": trial.distances.shape[1],
        "probes": len(trial.truth),
        "repeats": len(trial_rates),
        "rank1": float(rank1.mean()),
        "rank1_std": float(rank1.std()),
        "rank5": float(rank5.mean()),
        "eer": float(eer.mean()),
    }


def summarize_verification(result: VerificationResult) -> dict[str, Any]:
    """Return the threshold, and each set's trial counts, error rates and confidence intervals."""
    summary: dict[str, Any] = {"threshold": result.threshold}
    for subset_name, scores in ("evaluation", result.evaluation), ("test", result.test):
        rates = result.compute_error_rates(scores)
        genuine_count = len(scores.genuine)
        impostor_count = len(scores.impostor)
        summary[subset_name] = {
            "client_claims": genuine_count,
            "impostor_claims": impostor_count,
            "far": rates.far,
            "frr": rates.frr,
            "ter": rates.ter,
            "hter": rates.hter,
            "far_interval": list(metrics.rate_interval(rates.far, impostor_count)),
            "frr_interval": list(metrics.rate_interval(rates.frr, genuine_count)),
        }
    return summary
