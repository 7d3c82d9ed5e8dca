"""The base learners of stacking. Each returns shape (terms + 1, classes), intercepts last."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import partial

import numpy as np
from scipy.sparse import csr_array, vstack

from ...features.terms import LEAD, OPENING, TITLE
from ...features.weighting import count_document_frequencies
from ...native.jit import Array
from ..examples import Examples
from .embedding_learners import fit_class_names, fit_discriminant, fit_joint_svm
from .solver import solve

Learner = Callable[[Examples], Array]

PRIOR_STACKING_WEIGHTS = {
    "svm": 1.0,
    "svm, lead boost": 0.7,
    "svm, recent": 1.0,
    "svm of excerpts": 1.0,
    "complement Bayes": 0.7,
}
"""The weights that stacking is regularised towards. Other learners have 0."""
PRIOR_STACKING_WEIGHTS_WITH_EMBEDDINGS = {
    "svm with embeddings": 2.0,
    "svm with embeddings, recent": 1.5,
    "discriminant of embeddings": 0.5,
    "class names": 0.3,
    "svm, recent": 0.5,
    "svm of excerpts": 0.7,
    "complement Bayes": 0.5,
}


def fit_svm(examples: Examples, cost: float, balance: float = 1.0) -> Array:
    return solve(examples.vectors, examples.targets, cost * examples.weights, balance)


def fit_centroids(examples: Examples) -> Array:
    """Return each class's mean vector at unit length, so that a score is a cosine."""
    sums = _sum_by_class(examples)
    sums /= np.maximum(np.sqrt(np.einsum("tc,tc->c", sums, sums)), 1e-9)
    return sums


def fit_naive_bayes(examples: Examples, complement: bool) -> Array:
    """Fit naive Bayes to the weighted vectors, or complement naive Bayes if `complement`."""
    sums = _sum_by_class(examples)
    weights = sums[:-1]
    if complement:
        np.subtract(weights.sum(axis=1, keepdims=True), weights, out=weights)
    weights += 0.1 if complement else 0.01
    weights /= weights.sum(axis=0)
    np.log(weights, out=weights)
    weights -= weights.mean(axis=1, keepdims=True)
    return np.negative(sums, out=sums) if complement else sums


def fit_without_idf(learner: Learner, examples: Examples) -> Array:
    """Fit `learner` with most of the IDF removed, for classes that differ mainly in style."""
    frequencies = count_document_frequencies(examples.vectors.indices, examples.vectors.shape[1])
    idf = np.log(len(examples.ids) / np.maximum(frequencies, 1))
    return _fit_rescaled(learner, examples, 1 / (idf + 0.3))


def fit_with_bayes_ratios(learner: Learner, examples: Examples) -> Array:
    """Fit `learner` with terms scaled by their naive Bayes ratios (Wang and Manning, 2012)."""
    ratios = fit_naive_bayes(examples, complement=True)[:-1]
    return _fit_rescaled(learner, examples, (np.abs(ratios, out=ratios).max(axis=1) + 0.1) ** 0.7)


def fit_with_lead_boost(learner: Learner, examples: Examples) -> Array:
    """Fit `learner` with the title, lead and opening terms at twice their weight."""
    return _fit_rescaled(learner, examples, 1 + np.isin(examples.kinds, [TITLE, LEAD, OPENING]))


def fit_on_excerpts(learner: Learner, selection: slice, examples: Examples) -> Array:
    """Fit `learner` to the excerpts in `examples.excerpts[selection]`."""
    excerpts = examples.excerpts[selection]
    vectors, targets = vstack(excerpts, "csr"), vstack([examples.targets] * len(excerpts), "csr")
    ids, weights = examples.ids * len(excerpts), np.tile(examples.weights, len(excerpts))
    return learner(examples._replace(vectors=vectors, targets=targets, ids=ids, weights=weights))


def fit_on_recent(learner: Learner, examples: Examples) -> Array:
    """Fit `learner` with weights that halve for each older fifth of the articles, down to 0.1."""
    if examples.time_ranks is None:
        return learner(examples)
    weights = np.maximum(np.exp2(5 * (examples.time_ranks - 1)), 0.1)
    return learner(examples._replace(weights=(weights / weights.mean()).astype(np.float32)))


def fit_on_seen_terms(learner: Learner, examples: Examples) -> Array:
    """Fit `learner` to the terms that occur in `examples`, and give the others zero weights."""
    term_count = examples.vectors.shape[1]
    terms = np.flatnonzero(count_document_frequencies(examples.vectors.indices, term_count))
    vectors, *excerpts = (matrix[:, terms] for matrix in (examples.vectors, *examples.excerpts))
    weights = np.zeros((term_count + 1, examples.targets.shape[1]), np.float32)
    weights[np.r_[terms, -1]] = learner(
        examples._replace(vectors=vectors, excerpts=excerpts, kinds=examples.kinds[terms])
    )
    return weights


def _fit_rescaled(learner: Learner, examples: Examples, scales: Array) -> Array:
    """Fit `learner` to terms multiplied by `scales`, and return weights for the unscaled terms."""
    vectors, scales = examples.vectors, scales.astype(np.float32)
    values = vectors.data * scales[vectors.indices]
    rms_norm = np.float32(np.sqrt(np.einsum("i,i->", values, values) / len(examples.ids)) or 1)
    values /= rms_norm
    scaled = csr_array((values, vectors.indices, vectors.indptr), vectors.shape)
    weights = learner(examples._replace(vectors=scaled))
    weights[:-1] *= scales[:, None] / rms_norm
    return weights


def fit_on_groups(learner: Learner, groups: Array, examples: Examples) -> Array:
    """Fit `learner` to `groups` of classes. Each class gets the sum of its groups' weights."""
    membership = csr_array(groups).astype(np.float32)
    weights = (
        learner(examples._replace(targets=(examples.targets @ membership.T).sign())) @ membership
    )
    weights[-1] = 0  # Intercepts would only count the groups that a class is in.
    return weights


def group_classes(
    get_keys: Callable[[list[str]], Iterable[Hashable]], lineages: list[list[str]]
) -> Array:
    """Return a mask of shape (groups, classes). A group is the classes that share a key."""
    classes_by_key: dict[Hashable, list[int]] = defaultdict(list)
    for class_index, lineage in enumerate(lineages):
        for key in get_keys(lineage):
            classes_by_key[key].append(class_index)
    distinct = sorted(
        {tuple(group) for group in classes_by_key.values() if len(group) < len(lineages)}
    )
    groups = np.zeros((len(distinct), len(lineages)), bool)
    for row, group in enumerate(distinct):
        groups[row, list(group)] = True
    return groups if groups.sum() > len(groups) else groups[:0]


def build_default_learners(examples: Examples, cost: float) -> dict[str, Learner]:
    """Return the learners that the default classifier stacks, by their names in the model file."""
    lineages = examples.hierarchy.lineages
    learners: dict[str, Learner] = {"svm": partial(fit_svm, cost=cost)}
    groupings = {
        "ancestors": group_classes(lambda lineage: lineage[:-1], lineages),
        # Group classes by their last level, such as sport/local and politics/local.
        "leaf names": group_classes(lambda lineage: [lineage[-1].rpartition("/")[2]], lineages),
    }
    for name, groups in groupings.items():
        if len(groups):
            learners[f"svm of {name}"] = partial(
                fit_on_groups, partial(fit_svm, cost=cost, balance=0.5), groups
            )
    learners |= {
        f"{name}, without IDF": partial(fit_without_idf, learner)
        for name, learner in learners.items()
    }
    learners["svm, Bayes ratios"] = partial(fit_with_bayes_ratios, learners["svm"])
    learners["svm, lead boost"] = partial(fit_with_lead_boost, learners["svm, Bayes ratios"])
    learners["svm, high cost"] = partial(fit_svm, cost=4 * cost, balance=0.0)
    learners["centroids"] = fit_centroids
    if len(groupings["ancestors"]):
        learners["centroids of ancestors"] = partial(
            fit_on_groups, fit_centroids, groupings["ancestors"]
        )
    learners["naive Bayes"] = partial(fit_naive_bayes, complement=False)
    learners["complement Bayes"] = partial(fit_naive_bayes, complement=True)
    if examples.excerpts:
        regularised = partial(fit_without_idf, partial(fit_svm, cost=cost / 2, balance=0.3))
        learners["svm of excerpts"] = partial(fit_on_excerpts, regularised, slice(None))
    if len(examples.excerpts) > 1:
        plain = partial(fit_svm, cost=cost, balance=0.3)
        learners["svm of teasers"] = partial(fit_on_excerpts, plain, slice(-1, None))
    if examples.time_ranks is not None:
        learners["svm, recent"] = partial(fit_on_recent, partial(fit_svm, cost=cost, balance=0.5))
    if examples.embeddings:
        learners = {name: partial(fit_on_seen_terms, learner) for name, learner in learners.items()}
        learners["svm with embeddings"] = partial(fit_joint_svm, cost=cost)
        if examples.time_ranks is not None:
            recent = partial(fit_on_recent, learners["svm with embeddings"])
            learners["svm with embeddings, recent"] = recent
        learners["discriminant of embeddings"] = fit_discriminant
        learners["class names"] = fit_class_names
    return learners


def get_prior_stacking_weights(examples: Examples) -> dict[str, float]:
    return PRIOR_STACKING_WEIGHTS_WITH_EMBEDDINGS if examples.embeddings else PRIOR_STACKING_WEIGHTS


def _sum_by_class(examples: Examples) -> Array:
    """Return the sum of each class's vectors as a column, with a last row of zero intercepts."""
    sums = ((examples.targets.T * examples.weights).tocsr() @ examples.vectors).T.tocsr()
    sums.resize(sums.shape[0] + 1, sums.shape[1])
    return sums.toarray()
