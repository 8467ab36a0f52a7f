"""settings.json: how a run was configured."""

from edgenas.architecture.space_settings import SpaceSettings
from edgenas.config import StrictModel
from edgenas.hardware.target import Target
from edgenas.records import FORMAT, PretrainedWeights
from edgenas.storage.command import ANONYMOUS_REMOTE
from edgenas.storage.migrations import redact_command
from edgenas.storage.settings import Settings


class InitialNetwork(StrictModel):
    """Describes initial_weights.safetensors, from which the training starts."""

    architecture: str
    # The weights that it descends from.
    pretrained: PretrainedWeights | None = None
    # The run that --warm-start named.
    run: str | None = None
    # Whether the run may narrow the architecture to fit its budgets.
    can_narrow: bool = False


class RunConfig(StrictModel):
    """The target and the space are copies, so that editing their files changes nothing."""

    format: int = FORMAT
    name: str
    # Absent for data that was passed from Python.
    data: str | None
    test: str | None
    fingerprint: str
    metric: str
    higher_is_better: bool
    command: str
    settings: Settings
    target: Target
    space: SpaceSettings
    initial_network: InitialNetwork | None = None

    def derive(
        self, architecture: str, seconds: float | None, command: str, pretrained: str | bool = False
    ) -> "RunConfig":
        """Return the config of a run that trains one architecture, with these splits and budgets."""
        update = {"arch": architecture, "time": seconds, "pretrained": pretrained, "workers": 1}
        settings = self.settings.model_copy(
            update=update | dict.fromkeys(("ray", "min_score", "pareto_models"))
        )
        return self.model_copy(update={"settings": settings, "command": command, "initial_network": None})

    def get_budgets(self) -> dict[str, float]:
        own, devices = self.settings.budgets(), self.target.limits()
        return devices | {cost: min(limit, devices.get(cost, limit)) for cost, limit in own.items()}

    def get_shareable_command(self) -> str:
        return (
            redact_command(self.command, self.settings.remote, ANONYMOUS_REMOTE)
            if self.format == 1
            else self.command
        )

    @property
    def is_int8(self) -> bool:
        return self.settings.int8 or self.target.precision == "int8" or self.target.backend == "c"
