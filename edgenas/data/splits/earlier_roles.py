"""The splits of a warm start: a row keeps the side that the earlier run gave it, and new rows are divided."""

from dataclasses import dataclass

import numpy as np

from edgenas.data.dataset import Fold, InferredOption
from edgenas.data.row_roles import Role, is_used
from edgenas.data.splits.grouping import Grouping
from edgenas.data.splits.stratified import StratifiedGroupSplitter
from edgenas.errors import InputError

_MIN_TEST_ROWS, _MIN_VALIDATION_ROWS = 5, 80
_MIN_VALIDATION_FRACTION, _DEFAULT_VALIDATION_FRACTION = 0.05, 0.2


@dataclass(frozen=True)
class EarlierRoleSplitter:
    """`roles` covers all parts. Notes for the user are appended to `notes`."""

    roles: np.ndarray
    grouping: Grouping
    by_group: StratifiedGroupSplitter
    notes: list[InferredOption]

    def filter_given_test(self, test_rows: np.ndarray) -> np.ndarray:
        kept = test_rows[~self._find_dependent(test_rows, is_used(self.roles))]
        if dropped_count := len(test_rows) - len(kept):
            self._check_test_size(kept)
            dropped = f"{dropped_count:,}: the earlier run used them or their group"
            self.notes.append(InferredOption("test rows left out", dropped, "--warm-start"))
        return kept

    def hold_out_test(self, rows: np.ndarray, fraction: float) -> Fold:
        fold = self._hold_out(rows, fraction, is_used(self.roles), self.roles == Role.TEST)
        self._check_test_size(fold.validation)
        return fold

    def make_validation_folds(self, rows: np.ndarray) -> list[Fold]:
        """Return no fold if the ordinary ones apply."""
        counts, strata = np.bincount(self.roles[rows], minlength=len(Role)), self.by_group.strata
        if not counts[Role.TRAINING]:
            return []
        fraction = counts[Role.VALIDATION] / (counts[Role.TRAINING] + counts[Role.VALIDATION])
        fold = self._hold_out(
            rows,
            max(fraction, _MIN_VALIDATION_FRACTION) if fraction else _DEFAULT_VALIDATION_FRACTION,
            self.roles == Role.TRAINING,
            self.roles == Role.VALIDATION,
        )
        covers_strata = np.isin(strata[rows], strata[fold.validation]).mean() > 0.99
        if len(fold.validation) >= _MIN_VALIDATION_ROWS and covers_strata:
            return [fold]
        caveat = "optimistic: too few rows are new to the initial weights. The test score is unaffected"
        self.notes.append(InferredOption("validation", caveat, "--warm-start"))
        return []

    def _hold_out(
        self, rows: np.ndarray, fraction: float, is_excluded: np.ndarray, was_held_out: np.ndarray
    ) -> Fold:
        is_eligible = ~self._find_dependent(rows, is_excluded)
        if chronology := self.grouping.chronology:
            is_held = is_eligible & np.isin(rows, chronology.hold_out(rows, fraction).validation)
            return chronology.make_fold(rows, is_held)
        is_held = is_eligible & np.isin(self.grouping.keys[rows], self.grouping.keys[was_held_out])
        if len(new_rows := rows[is_eligible & ~is_held]):
            is_held |= np.isin(rows, self.by_group.hold_out(new_rows, fraction).validation)
        return Fold(rows[~is_held], rows[is_held])

    def _find_dependent(self, rows: np.ndarray, is_excluded: np.ndarray) -> np.ndarray:
        """Return a mask of the `rows` that share a copy, a group or a period with an excluded row."""
        copies, keys, chronology = self.grouping.copies, self.grouping.keys, self.grouping.chronology
        is_dependent = np.isin(copies[rows], copies[is_excluded])
        if not chronology:
            return is_dependent | np.isin(keys[rows], keys[is_excluded])
        # Only the training part has positions in time.
        timed = np.arange(len(chronology.positions))
        distant = chronology.make_fold(timed, is_excluded[timed]).train
        return is_dependent | ((rows < len(timed)) & ~np.isin(rows, distant))

    @staticmethod
    def _check_test_size(test_rows: np.ndarray) -> None:
        if len(test_rows) < _MIN_TEST_ROWS:
            raise InputError(
                f"--warm-start leaves {len(test_rows)} test rows: the earlier run used the others, or their "
                "groups. Add new rows, or give --test data that it did not use"
            )
