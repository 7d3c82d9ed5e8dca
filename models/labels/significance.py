"""A paired significance test for two models that classified the same articles."""

from typing import Literal

Requirement = Literal["better", "no-worse"]

SIGNIFICANCE_LEVEL = 0.05
NO_DIFFERENCE = "no clear difference"


def compute_mcnemar_p_value(gained: int, lost: int) -> float:
    """Return the p-value of the exact two-sided McNemar test."""
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(gained, lost), gained + lost, 0.5)))


def compute_max_plausible_loss(gained: int, lost: int, article_count: int) -> float:
    """Return the one-sided 95% upper bound of the loss in accuracy.

    Adding 0.5 to each cell of the table (Agresti and Min) keeps a small sample's bound wide.
    """
    count, discordant, loss = article_count + 2, gained + lost + 1, lost - gained
    return (loss + 1.645 * (discordant - loss**2 / count) ** 0.5) / count


def compare_paired_counts(gained: int, lost: int) -> tuple[str, float]:
    """Return `better`, `worse` or `NO_DIFFERENCE`, and the p-value.

    `gained` and `lost` count the articles on which only the new, or only the old, model is correct.
    """
    p_value = compute_mcnemar_p_value(gained, lost)
    direction = "better" if gained > lost else "worse"
    return direction if p_value < SIGNIFICANCE_LEVEL else NO_DIFFERENCE, p_value
