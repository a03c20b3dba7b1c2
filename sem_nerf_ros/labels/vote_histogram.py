"""The label images' votes for each patch and class, and how much the keyframes disagree."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix, diags

from sem_nerf_ros.core.classes import MAX_IMAGE_ID

VOTE_KEY_STRIDE = MAX_IMAGE_ID + 1  # a vote key is patch * VOTE_KEY_STRIDE + class id
UNLABELLED_PIXEL_STRIDE = 7  # one in this many unlabelled pixels has a key, with class id 0
FULL_COVERAGE = 0.5  # from this labelled fraction of its pixels on, a patch is fully labelled
PRIOR_SUPPORT = 3  # shrinks the disagreement towards 0 where there are few votes


class KeyframeVotes(NamedTuple):
    keys: np.ndarray  # distinct vote keys, sorted
    pixel_counts: np.ndarray


class VoteHistogram:
    """`votes` is (patches, len(class_ids)). Votes for patches outside `is_valid` are ignored.

    An observation is one patch in one keyframe. Its weight is the square root of its pixel count,
    so that no close-up view decides alone. `is_covered` marks the fully labelled patches.
    """

    def __init__(self, keyframe_votes: list[KeyframeVotes], is_valid: np.ndarray) -> None:
        self.is_valid = is_valid
        patch_count = len(is_valid)
        keys = np.concatenate([votes.keys for votes in keyframe_votes])
        patches, class_ids = np.divmod(keys, VOTE_KEY_STRIDE)
        pixels = np.concatenate([votes.pixel_counts for votes in keyframe_votes])
        pixels[~is_valid[patches]] = 0
        key_counts = [len(votes.keys) for votes in keyframe_votes]
        keyframes = np.repeat(np.arange(len(keyframe_votes)), key_counts)
        seen_pixels = np.where(class_ids > 0, pixels, UNLABELLED_PIXEL_STRIDE * pixels)
        seen_counts = np.bincount(patches, seen_pixels, patch_count)
        is_vote = (class_ids > 0) & (pixels > 0)
        patches, class_ids, pixels = patches[is_vote], class_ids[is_vote], pixels[is_vote]
        keyframes = keyframes[is_vote]
        starts_observation = np.diff(keyframes * patch_count + patches, prepend=-1) != 0
        observations = np.cumsum(starts_observation) - 1
        observation_pixels = np.bincount(observations, pixels)[observations] + 1e-9
        weights = pixels / np.sqrt(observation_pixels)

        def sum_by_patch(values: np.ndarray) -> np.ndarray:
            return np.bincount(patches, values, patch_count)

        self.class_ids, columns = np.unique(class_ids, return_inverse=True)
        self.votes = csr_matrix((weights, (patches, columns)), (patch_count, len(self.class_ids)))
        self.pixel_counts = sum_by_patch(pixels)
        self.totals = sum_by_patch(weights) + 1e-9
        coverage = np.minimum(self.pixel_counts / np.maximum(FULL_COVERAGE * seen_counts, 1e-9), 1)
        self.is_covered = coverage == 1

        # Disagreement is the probability that two pixels of a patch have the same class within
        # one keyframe, minus that probability across keyframes.
        pair_weights = np.where(observation_pixels > 1.5, weights, 0)  # a pair needs two pixels
        other_pixels = np.maximum(observation_pixels - 1, 1)
        matches_within = sum_by_patch(pair_weights * (pixels - 1) / other_pixels)
        pairs_within = sum_by_patch(pair_weights) + 1e-9
        matches_across = np.ravel(self.votes.power(2).sum(axis=1)) - sum_by_patch(weights**2)
        pairs_across = np.maximum(self.totals**2 - self.pixel_counts, 1e-9)
        disagreement = matches_within / pairs_within - matches_across / pairs_across
        # With partial labels, two keyframes may label the two sides of an outline in one patch.
        disagreement *= coverage**2
        support = pairs_within * pairs_across / self.totals**2
        self._support = np.where(self.pixel_counts > 0, support, 0)
        self._weighted_disagreement = self._support * disagreement
        total_support = self._support.sum() + PRIOR_SUPPORT
        self.mean_disagreement = self._weighted_disagreement.sum() / total_support

    def pool_by_region(self, patch_regions: np.ndarray) -> tuple[csr_matrix, np.ndarray]:
        """Return, for each patch, its region's vote fractions and its region's disagreement."""
        patch_count = len(patch_regions)
        members = csr_matrix((np.ones(patch_count), (patch_regions, np.arange(patch_count))))
        fractions = diags(1 / (members @ self.totals)) @ members @ self.votes
        support = members @ self._support + PRIOR_SUPPORT
        disagreement = np.maximum(members @ self._weighted_disagreement / support, 0)
        return fractions[patch_regions], disagreement[patch_regions]
