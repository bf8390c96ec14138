"""Resolves a request into a `BanditConfig`, rejects ones that are too costly to serve, and builds bandits."""

import contextlib
import itertools
import time
from collections.abc import Iterator

import msgspec

from regretless.core.config import Family, build_settings, resolve_class
from regretless.core.errors import InputError
from regretless.core.rewards import BINARY_REWARDS, Rewards
from regretless.core.spec_parser import parse_spec
from regretless.live import snapshots
from regretless.live.bandit import Bandit
from regretless.live.bandit_setup import validate_contextual
from regretless.live.reward_join import WindowConfig
from regretless.policies.base import Policy
from regretless.policies.registry import get_policy_classes, resolve_policy
from regretless.service import limits
from regretless.service.schemas import BanditRequest, BanditSettings
from regretless.service.warmup import compile_kernels, get_sample_requests
from regretless.storage.sql.connection import Database
from regretless.storage.sql.log_export import LogExport
from regretless.storage.sql.records import BanditConfig
from regretless.storage.state_archive import StateArchive
lazy from regretless.storage.log_reader import join_records

_WARM_START_BATCH_CHUNKS = 5
_MISSING_WINDOW_MESSAGE = (
    "reward_window is required, because a wrong value silently selects the wrong arm. If you report only "
    "successes, set it to the maximum reward delay in seconds, such as 3600: a decision with no reward by then "
    "gets default_reward. If you report every outcome, including failures, set it to null"
)


def resolve_bandit_config(request: BanditRequest) -> BanditConfig:
    """Validate `request`, fill in its defaults and time its policy. Slow, because it compiles the kernels."""
    if request.reward_window is msgspec.UNSET:
        raise InputError(_MISSING_WINDOW_MESSAGE)
    rewards = Rewards.from_value(request.rewards)
    window_config = WindowConfig.from_arguments(
        rewards, request.reward_window, request.default_reward, request.unit_window
    )
    policy_name = parse_spec(request.policy)[0].lower()
    contextual = request.contextual or (
        policy_name not in get_policy_classes(Family.K_ARMED)
        and policy_name in get_policy_classes(Family.CONTEXTUAL)
    )
    policy = resolve_policy(
        request.policy, Family.CONTEXTUAL if contextual else Family.K_ARMED, allow_import=False
    )
    validate_contextual(policy, contextual)
    for setting_name, maximum in limits.MAX_POLICY_SETTINGS.items():
        if (value := getattr(policy, setting_name, None) or 0) > maximum:
            raise InputError(
                f"{policy.get_spec_name()}: the service allows {setting_name} up to {maximum:,g}, "
                f"got {value:,}; lower it"
            )
    if request.horizon and policy.get_spec_name() in limits.FINITE_HORIZON_POLICIES:
        raise InputError(
            f"the service does not support {policy.get_spec_name()} with a horizon; use auto, or omit horizon"
        )
    config = BanditConfig(
        arms=tuple(request.arms),
        policy=policy.get_spec_name(),
        policy_settings=msgspec.json.decode(msgspec.json.encode(msgspec.structs.asdict(policy))),
        contextual=contextual,
        rewards=(rewards.low, rewards.high) if rewards.is_bounded else None,
        floor=request.floor,
        horizon=None if request.horizon is None else int(request.horizon),
        reward_window=window_config.reward_window,
        default_reward=window_config.default_reward,
        unit_window=window_config.unit_window,
        warm_start=request.warm_start,
    )
    _validate_step_cost(create_bandit(config, None))
    compile_kernels(create_bandit(config, None))
    return config


def build_policy(config: BanditConfig) -> Policy:
    policy_classes = get_policy_classes(Family.CONTEXTUAL if config.contextual else Family.K_ARMED)
    return build_settings(resolve_class(config.policy, "policy", policy_classes), config.policy_settings)


def create_bandit(config: BanditConfig, seed: int | None) -> Bandit:
    return Bandit(
        config.arms,
        build_policy(config),
        rewards=config.rewards or "real",
        floor=config.floor,
        horizon=config.horizon,
        seed=seed,
    )


def decode_bandit(model: bytes) -> Bandit:
    """Deserialize the `model` that `run_warm_start` produced."""
    source_name = "its warm-start model"
    return Bandit.from_archive(
        StateArchive.from_bytes(model, snapshots.ARCHIVE_KIND, snapshots.FORMAT_VERSION, source_name),
        source_name,
    )


def run_warm_start(config: BanditConfig, database: Database) -> Iterator[bytes | None]:
    """Train a new bandit on the log that `config.warm_start` names.

    Yield None after each batch of chunks, so that the caller can interleave other work, and finally the
    serialized bandit.
    """
    name, _, generation = str(config.warm_start).partition("/")
    chunks = LogExport(database, name, int(generation) if generation else None).read_chunks()
    bandit, header = create_bandit(config, None), next(chunks)
    while batch := list(itertools.islice(chunks, _WARM_START_BATCH_CHUNKS)):
        try:
            bandit.warm_start(join_records([header, *batch]))
        except InputError as error:
            raise InputError(f"cannot warm-start from {config.warm_start}: {error}") from None
        yield None
    yield snapshots.to_archive(bandit.snapshot()).to_bytes()


def build_settings_response(config: BanditConfig, spec: str) -> BanditSettings:
    """Return `config` in a form that is also a valid `BanditRequest`. `spec` is the policy's spec string."""
    low, high = config.rewards or (config.default_reward,) * 2
    return BanditSettings(
        arms=list(config.arms),
        reward_window=config.reward_window,
        policy=spec,
        contextual=config.contextual,
        rewards="binary" if config.rewards == BINARY_REWARDS else config.rewards or "real",
        floor=config.floor,
        horizon=config.horizon,
        default_reward=config.default_reward if low <= config.default_reward <= high else None,
        unit_window=config.unit_window,
        warm_start=config.warm_start,
    )


def _measure_step_seconds(bandit: Bandit) -> float:
    """Return the CPU time of one `choose` and one `update`. This modifies `bandit`."""
    seconds = 0.0
    for context, features in get_sample_requests(bandit):
        with contextlib.suppress(InputError):
            for _ in range(2):  # The first iteration allocates the model.
                start = time.thread_time()
                bandit.update(bandit.choose(context, features=features), max(bandit.rewards.low, -1e9))
                seconds = time.thread_time() - start
            break
    return seconds


def _validate_step_cost(bandit: Bandit) -> None:
    description = f"{bandit.policy.spec} with {len(bandit.arms):,} arms"
    if (seconds := _measure_step_seconds(bandit)) > limits.MAX_STEP_CPU_SECONDS:
        raise InputError(
            f"{description} takes {1000 * seconds:,.0f} ms per decision, and the service allows "
            f"{1000 * limits.MAX_STEP_CPU_SECONDS:.0f} ms; use fewer arms or a cheaper policy"
        )
