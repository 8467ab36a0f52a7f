"""The weights of trials, as one safetensors file for each trial, rung and fold."""

from collections.abc import Collection, Sequence
from pathlib import Path

from edgenas.files import write_atomically
from edgenas.records import Trial

MAX_BYTES = 256_000_000
# A trial that is larger than this fraction of the store is not kept, so that no batch overfills it.
_MAX_TRIAL_FRACTION = 1 / 8


class CheckpointStore:
    def __init__(self, directory: Path, fold_count: int) -> None:
        self._directory, self._fold_count = directory, fold_count

    def save(self, trial: Trial, folds: Sequence[bytes]) -> None:
        """Call this before the trial is appended to the journal."""
        if sum(map(len, folds)) <= _MAX_TRIAL_FRACTION * MAX_BYTES:
            self._directory.mkdir(exist_ok=True)
            for path, content in zip(self._list_paths(trial), folds, strict=False):
                write_atomically(path, content)

    def contains(self, trial: Trial) -> bool:
        return all(path.exists() for path in self._list_paths(trial))

    def load(self, trial: Trial) -> tuple[bytes, ...]:
        return tuple(path.read_bytes() for path in self._list_paths(trial))

    def evict(self, ranked: Sequence[Trial], pinned_ids: Collection[int] = (), fraction: float = 1.0) -> None:
        """Delete the worst of `ranked` until the rest take at most `fraction` of MAX_BYTES.

        Sizes come from the journal and not from the files, so that a resumed run evicts the same trials.
        """
        total_bytes, names = 0, {path.name for path in self._directory.glob("*.safetensors")}
        for trial in ranked:
            total_bytes += self._fold_count * (4 * trial.measures.params + 600 * trial.measures.depth + 4096)
            if total_bytes > fraction * MAX_BYTES and trial.trial not in pinned_ids:
                for name in names.intersection(self._list_names(trial)):
                    (self._directory / name).unlink()

    def _list_names(self, trial: Trial) -> list[str]:
        return [f"trial{trial.trial}-rung{trial.rung}-fold{i}.safetensors" for i in range(self._fold_count)]

    def _list_paths(self, trial: Trial) -> list[Path]:
        return [self._directory / name for name in self._list_names(trial)]
