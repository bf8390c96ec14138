"""Resolves specs to policies. Names are looked up within a family, and each family has its own `auto`."""

from importlib import import_module
from typing import Any

from regretless.core.config import Family, Settings, build_settings, list_settings_classes, resolve_class
from regretless.core.errors import InputError
from regretless.core.spec_parser import parse_spec
from regretless.policies.plain import PlainPolicy

_MODULE_NAMES = {
    Family.K_ARMED: "regretless.policies",
    Family.CONTEXTUAL: "regretless.policies.contextual",
    Family.MDP: "regretless.policies.mdp",
}
# K-armed policies also run on contextual problems, where they ignore the context.
_COMPATIBLE_FAMILIES = {family: (family,) for family in Family} | {
    Family.CONTEXTUAL: (Family.K_ARMED, Family.CONTEXTUAL)
}


def get_policy_classes(family: Family) -> dict[str, Any]:
    """Return the policy classes that `family` defines, by spec name."""
    return list_settings_classes(import_module(_MODULE_NAMES[family]), family)


def resolve_policy(source: object, family: Family, *, allow_import: bool = False) -> Any:
    """Return the policy for `source`: a spec, a policy, a policy class, or a plain object or class.

    A spec may name `module.Class` only if `allow_import` is set. Raises `InputError` unless the result is a
    policy that can run on problems of `family`.
    """
    policy: Any = source
    if isinstance(source, str):
        name, raw_settings = parse_spec(source)
        classes_by_name = {
            spec_name: cls
            for compatible_family in _COMPATIBLE_FAMILIES[family]
            for spec_name, cls in get_policy_classes(compatible_family).items()
        }
        if name not in classes_by_name:
            for other_family in Family:
                if name in get_policy_classes(other_family):
                    raise _build_family_error(name, other_family, family)
        cls = resolve_class(name, "policy", classes_by_name, allow_import=allow_import)
        policy = (
            build_settings(cls, raw_settings)
            if issubclass(cls, Settings)
            else PlainPolicy.from_object(cls, raw_settings)
        )
    elif isinstance(source, type) and issubclass(source, Settings):
        policy = build_settings(source, {})
    elif not isinstance(source, Settings):
        policy = PlainPolicy.from_object(source)
    if not hasattr(policy, "principle"):
        raise InputError(
            f"{policy.get_spec_name()} is not a policy; pass the problem first, and then the policies"
        )
    if policy.family not in _COMPATIBLE_FAMILIES[family]:
        raise _build_family_error(policy.get_spec_name(), policy.family, family)
    return policy


def resolve_live_policy(source: object, contextual: bool) -> Any:
    """Return a live bandit's policy. A contextual policy selects that family even if `contextual` is False."""
    if isinstance(source, str):
        name = parse_spec(source)[0].lower()
        contextual |= name not in get_policy_classes(Family.K_ARMED) and name in get_policy_classes(
            Family.CONTEXTUAL
        )
    else:
        contextual |= getattr(source, "family", None) == Family.CONTEXTUAL
    return resolve_policy(source, Family.CONTEXTUAL if contextual else Family.K_ARMED, allow_import=True)


def _build_family_error(name: str, policy_family: Family, problem_family: Family) -> InputError:
    names = ", ".join(get_policy_classes(problem_family))
    return InputError(
        f"{name} is for {policy_family} problems, but this problem is {problem_family}; choose from: {names}"
    )
