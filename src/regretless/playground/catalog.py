"""The catalog of policies and problems, with the metadata from which the page builds its controls."""

import inspect
from typing import Any

import msgspec

from regretless.core.config import Principle, SettingInfo, Settings
from regretless.core.spec_parser import format_value
from regretless.playground.requests import FAMILIES, MAX_POLICIES, MAX_STEPS, list_supported_problems
from regretless.policies.registry import get_policy_classes

_PRINCIPLE_DESCRIPTIONS = {
    Principle.NAIVE: "Choose the action with the highest estimated value, and occasionally a random action. "
    "This exploration is undirected: a clearly bad arm is tried as often as a promising one. With a fixed "
    "exploration rate, regret grows linearly.",
    Principle.OPTIMISTIC_INITIALISATION: "Initialise every estimate to a high value. A greedy policy then tries "
    "each action until its estimate falls. The initial optimism wears off, so a few low early rewards can "
    "make the policy abandon the best action permanently.",
    Principle.OPTIMISM: "Choose the action with the highest upper confidence bound. Either that action is "
    "good, or its bound falls with more data and another action is chosen. Regret grows logarithmically "
    "with time.",
    Principle.MATCHING: "Choose each action with the posterior probability that it is the best. Thompson "
    "sampling does this with one sample from the posterior, without computing that probability. On Bernoulli "
    "arms it attains the Lai–Robbins bound.",
    Principle.INFORMATION: "Treat the posterior as the state, and plan over the ways in which each action could "
    "update it. This gives information a value, which falls as the horizon approaches. Exact planning is "
    "Bayes-optimal but expensive, so most policies approximate it.",
}


def build_catalog() -> dict[str, Any]:
    """Return the principles, and each family's policies and problems."""
    return {
        "principles": [{"name": name, "text": text} for name, text in _PRINCIPLE_DESCRIPTIONS.items()],
        "limits": {"policies": MAX_POLICIES, "steps": MAX_STEPS},
        "families": {
            family: {
                "policies": [_describe_class(cls) for cls in get_policy_classes(family).values()],
                "problems": [_describe_class(cls) for cls in list_supported_problems(family).values()],
            }
            for family in FAMILIES
        },
    }


def _describe_class(cls: type[Settings]) -> dict[str, Any]:
    summary, _, details = (inspect.getdoc(cls) or "").partition(">>>")[0].partition("\n\n")
    return {
        "name": cls.name,
        "principle": getattr(cls, "principle", None),
        "summary": " ".join(summary.replace("`", "").split()),
        "more": " ".join(details.replace("`", "").split()),
        "settings": [_describe_control(setting) for setting in cls.describe_settings()],
    }


def _describe_control(setting: SettingInfo) -> dict[str, Any]:
    """Describe the input control for `setting`, from the JSON schema of its type."""
    schema = msgspec.json.schema(setting.annotation)
    options = [option for option in schema.get("anyOf", [schema]) if option.get("type") != "null"]
    value_schema = options[0] if len(options) == 1 else {}
    minimum = value_schema.get("minimum", value_schema.get("exclusiveMinimum", -1))
    maximum = value_schema.get("maximum", value_schema.get("exclusiveMaximum", 2))
    is_fraction = value_schema.get("type") == "number" and minimum >= 0 and maximum <= 1
    return {
        "name": setting.name,
        "default": format_value(setting.default),
        "description": setting.description,
        "allowed": setting.allowed_values,
        "choices": ["false", "true"] if value_schema.get("type") == "boolean" else value_schema.get("enum"),
        # The slider's step is 0.01, so an exclusive bound moves inwards by one step.
        "slider": [
            0 if value_schema.get("minimum") == 0 else 0.01,
            1 if value_schema.get("maximum") == 1 else 0.99,
        ]
        if is_fraction
        else None,
    }
