"""Request and response bodies. These types validate requests and define the OpenAPI schemas."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from regretless.core.config import describe_setting
from regretless.core.labels import JsonLabel
from regretless.core.limits import MAX_HORIZON, MAX_MAGNITUDE
from regretless.live.reward_join import MAX_WINDOW_SECONDS, RewardStatus
from regretless.service import limits

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
_WARM_START_PATTERN = NAME_PATTERN.replace("$", "(/[0-9]{1,9})?$")

BoundedText = Annotated[str, Meta(min_length=1, max_length=limits.MAX_TEXT_LENGTH)]
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
FiniteNumber = Annotated[float, Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
WindowSeconds = Annotated[float, Meta(gt=0, le=MAX_WINDOW_SECONDS)]
ArmLabels = Annotated[
    list[BoundedText | Int64 | FiniteNumber], Meta(min_length=1, max_length=limits.MAX_ARMS)
]
FeatureValue = Int64 | FiniteNumber | bool | Annotated[str, Meta(max_length=limits.MAX_VALUE_LENGTH)] | None
FeatureValueList = Annotated[list[FeatureValue], Meta(max_length=limits.MAX_FEATURES)]
Features = (
    Annotated[
        dict[Annotated[str, Meta(max_length=limits.MAX_TEXT_LENGTH)], FeatureValue | FeatureValueList],
        Meta(max_length=limits.MAX_FEATURES),
    ]
    | Annotated[list[FiniteNumber | bool | None], Meta(max_length=limits.MAX_FEATURES)]
)


class Request(Struct, forbid_unknown_fields=True, gc=False):
    """The base class of request bodies. An unknown field is an error."""


class BanditRequest(Request):
    """The desired configuration of a bandit. An omitted field takes its default."""

    arms: Annotated[
        ArmLabels,
        describe_setting("The active arms. An omitted arm is retired; listing it again restores it."),
    ]
    reward_window: Annotated[
        WindowSeconds | UnsetType | None,
        describe_setting(
            "Required. The maximum reward delay in seconds. The model is updated when the window closes, with "
            "default_reward if no reward arrived. Use null if every outcome is reported: each reward then "
            "updates the model immediately."
        ),
    ] = UNSET
    policy: Annotated[
        BoundedText, describe_setting("A policy spec, such as thompson or epsilon-greedy:epsilon=0.05.")
    ] = "auto"
    contextual: Annotated[bool, describe_setting("Whether the policy learns from contexts.")] = False
    rewards: Annotated[
        Literal["binary", "real"] | tuple[FiniteNumber, FiniteNumber],
        describe_setting(
            "The reward range: binary for any value in [0, 1], [low, high], or real for unbounded."
        ),
    ] = "binary"
    floor: Annotated[
        float,
        Meta(ge=0, le=1),
        describe_setting("The fraction of traffic that is distributed uniformly over the arms."),
    ] = 0.01
    horizon: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_HORIZON)]
        | Annotated[float, Meta(ge=1, le=MAX_HORIZON, multiple_of=1)]  # JSON's 1e6 is a float.
        | None,
        describe_setting("The total number of decisions, if known."),
    ] = None
    default_reward: Annotated[
        FiniteNumber | None,
        describe_setting("The reward of a decision whose window closes without one. Defaults to 0."),
    ] = None
    unit_window: Annotated[
        WindowSeconds | None,
        describe_setting("Seconds for which a unit keeps its decision. Defaults to reward_window."),
    ] = None
    warm_start: Annotated[
        Annotated[str, Meta(pattern=_WARM_START_PATTERN)] | None,
        describe_setting(
            "NAME or NAME/GENERATION of a bandit, which may be deleted, whose log initializes a new bandit."
        ),
    ] = None


class DecisionRequest(Request):
    """The inputs of one decision. Every field is optional."""

    context: Annotated[
        Features | None,
        describe_setting(
            "An object whose values are numbers, strings, nulls or arrays of them, or an array of numbers."
        ),
    ] = None
    eligible: Annotated[
        ArmLabels | None, describe_setting("The arms that may be chosen. Defaults to all active arms.")
    ] = None
    features: Annotated[
        Annotated[dict[BoundedText, Features], Meta(max_length=limits.MAX_ARMS)] | None,
        describe_setting("The features of each eligible arm, keyed by label, for shared-model policies."),
    ] = None
    unit: Annotated[
        BoundedText | Int64 | None,
        describe_setting("A user or session id. It gets the same decision throughout unit_window."),
    ] = None
    idempotency_key: Annotated[
        BoundedText | None,
        describe_setting("Requests with the same key get the same decision for at least 24 hours."),
    ] = None


class RewardRequest(Request):
    """The reward of one decision."""

    id: Annotated[str, Meta(max_length=limits.MAX_TEXT_LENGTH), describe_setting("The decision's id.")]
    reward: FiniteNumber | bool


class RemovalRequest(Request):
    """Arms to remove permanently. An arm that is added later with the same label is a new arm."""

    arms: ArmLabels


class PruneRequest(Request):
    """The log records to delete. The model, its counts and open reward windows are kept."""

    before: Annotated[
        FiniteNumber, describe_setting("Delete decisions made before this Unix time, in seconds.")
    ]


DecisionBatch = Annotated[list[DecisionRequest], Meta(max_length=limits.MAX_BATCH_SIZE)]
RewardBatch = Annotated[list[RewardRequest], Meta(max_length=limits.MAX_BATCH_SIZE)]


class DecisionReply(Struct, gc=False):
    """A decision that has been committed to the database."""

    id: Annotated[str, describe_setting("The id to send with the reward.")]
    arm: JsonLabel
    probability: Annotated[float, describe_setting("The probability with which the arm was chosen.")]


class RewardReply(Struct, gc=False):
    """The status of a reward. Only an accepted reward updates the model; a late one is only logged."""

    status: RewardStatus


class BanditSettings(Struct):
    """The current settings. They are a valid body for a PUT request."""

    arms: list[JsonLabel]
    reward_window: float | None
    policy: str
    contextual: bool
    rewards: Literal["binary", "real"] | tuple[float, float]
    floor: float
    horizon: int | None
    default_reward: float | None
    unit_window: float | None
    warm_start: str | None


class BanditSummary(Struct):
    """A bandit's settings, counts and health warnings."""

    name: str
    paused: bool
    settings: BanditSettings
    created: Annotated[float, describe_setting("The creation time, as Unix time in seconds.")]
    decisions: int
    rewards: Annotated[int, describe_setting("The number of accepted rewards.")]
    late: Annotated[int, describe_setting("The number of rewards received after their window closed.")]
    pending: Annotated[
        int, describe_setting("The number of decisions whose outcomes are not yet in the model.")
    ]
    warnings: list[str]


class ArmStatus(Struct):
    """One arm's statistics. A statistic is null until there is data to compute it."""

    arm: JsonLabel
    active: bool
    decisions: int
    share: Annotated[float, describe_setting("The arm's fraction of all decisions.")]
    probability: Annotated[
        float | None, describe_setting("The current selection probability; null for a contextual bandit.")
    ]
    outcomes: Annotated[int, describe_setting("The number of outcomes applied to the model.")]
    mean: Annotated[
        float | None, describe_setting("The sample mean of the rewards, which adaptive allocation biases.")
    ]
    estimate: Annotated[
        float | None, describe_setting("The estimated mean reward, corrected for adaptive allocation.")
    ] = None
    low: Annotated[
        float | None, describe_setting("low and high bound an anytime-valid 95% confidence interval.")
    ] = None
    high: float | None = None
    lift: Annotated[
        float | None, describe_setting("The estimated difference in mean reward from the control arm.")
    ] = None
    lift_low: float | None = None
    lift_high: float | None = None
    ruled_out: bool = False


class BanditStatus(BanditSummary):
    """A bandit's summary, each arm's traffic and estimate, and the verdict."""

    arms: list[ArmStatus]
    winner: JsonLabel | None
    verdict: str
    advice: Annotated[str, describe_setting("If there is no winner, how to identify one sooner.")]
    control: JsonLabel | None
    sequence: Annotated[int, describe_setting("The sequence number of the last log record.")]
    model: Annotated[
        str, describe_setting("A digest of the model, equal on all instances at the same sequence number.")
    ]


class BanditList(Struct):
    """All bandits that have not been deleted, sorted by name."""

    bandits: list[BanditSummary]
    broken: Annotated[
        dict[str, str], describe_setting("The reason for each bandit that cannot be served, keyed by name.")
    ] = {}


class Traffic(Struct):
    """A histogram of decisions over the bandit's lifetime, in at most 120 bins. Empty bins are omitted."""

    seconds: Annotated[int, describe_setting("The bin width in seconds.")]
    times: Annotated[list[int], describe_setting("The start of each bin, as Unix time in seconds.")]
    totals: Annotated[list[int], describe_setting("The number of decisions in each bin.")]
    arms: Annotated[
        list[JsonLabel], describe_setting("Up to 20 of the most chosen arms, in the bandit's order.")
    ]
    counts: Annotated[
        list[list[int]], describe_setting("The decision counts of those arms, indexed [arm][bin].")
    ]


class Pruned(Struct):
    """The number of deleted decisions."""

    pruned: int


class Done(Struct):
    """The operation succeeded."""

    status: str


class Refusal(Struct):
    """An error response: why the request failed, and how to fix it."""

    error: str
