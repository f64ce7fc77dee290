"""What a run remembers beside its scores. It is stored as JSON, so these keys never change."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict


class SelectionRecord(TypedDict, total=False):
    limit: int | None
    shard: Sequence[int] | None
    seed: int
    precision: float | None


class StopRecord(TypedDict):
    """Where `--precision` stopped a run, and the interval that allows for stopping there."""

    precision: float
    n: int
    interval: list[float]


class ErrorModel(TypedDict):
    """How far quantisation moves the margin between two scores, as a root mean square.

    An implicit reward has no fixed `margin`, but an error and a drift for each token. `tokens` is
    the usual length of the responses that those were measured on.
    """

    margin: float
    token: float
    drift: float
    tokens: int
    per_token: bool


class ModelFacts(TypedDict):
    family: str
    quant: str
    parameters: int
    bytes: int
    device: str
    bos: str
    outputs: Sequence[str] | None
    verification: Mapping[str, Any] | None
    error: NotRequired[ErrorModel]
    refined_error: NotRequired[ErrorModel]
    """That of the bundle behind `--refine`."""


class ImportRecord(TypedDict):
    files: list[str]
    texts: bool
    """False where the files lacked the responses, so that the items hold stand-ins."""
    options: NotRequired[list[str]]
    """The reading options, as the command line takes them."""
    image_root: NotRequired[str | None]


class JurorRecord(TypedDict):
    """What it takes to start a member's scorer again, even if its run is gone."""

    run: str
    identity: Mapping[str, Any]
    scorer: Mapping[str, Any]


class JuryRecord(TypedDict):
    members: list[str]
    """Their names at the time, in the order of each response's outputs."""
    texts: bool
    warnings: list[str]
    method: Mapping[str, Any]
    scorers: list[JurorRecord]
    complete: NotRequired[bool]
    corrections: NotRequired[list[tuple[Any, ...]]]
    """The reviewers' labels that it was made with: each row, and the fields of its `Correction`."""


class OptimisationRecord(TypedDict):
    policy: str
    gold: str
    device: str
    identity: Mapping[str, Any]
    """All that decides the policy's weights and rewards."""
    warnings: Sequence[str]
    options: NotRequired[Mapping[str, Any]]
    """Those of `rmtui optimize`, other than the proxy's."""
    stopped: NotRequired[str]
    """Why it could not go on."""


RunSettings = TypedDict(
    "RunSettings",
    {
        "scorer": Mapping[str, Any],  # for `ScorerSpec.from_stated`
        "selection": SelectionRecord,
        "rows_selected": int,  # by the latest selection alone
        "versions": Mapping[str, str],  # of what began the run
        "merged": Sequence[str],  # the parts, in words
        "stopped": StopRecord | None,
        "facts": ModelFacts,
        "training": Mapping[str, Any],  # the manifest's record of a trained head
        "import": ImportRecord,
        "optimisation": OptimisationRecord,
        "jury": JuryRecord,
        "reading": Mapping[str, Any],  # a `ReadingPlan`
        "data_notes": Sequence[str],  # those of the plan's notes that hold under the recipe
        "left_out": Mapping[str, int],  # by reason, the rows of the files that became no item
    },
    total=False,
)
