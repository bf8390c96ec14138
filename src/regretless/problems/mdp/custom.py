"""A user-defined MDP, from arrays or from a table of transitions."""

from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
lazy import polars as pl

from regretless.core.config import describe_setting
from regretless.core.errors import InputError, create_unknown_name_error, format_option
from regretless.core.memory_limits import require_memory
from regretless.core.types import Array, FloatArray
from regretless.core.validation import to_array
from regretless.engine.mdp_types import validate_mdp_size
from regretless.problems.mdp.base import MdpProblem, OptionalEpisodeLength
from regretless.problems.mdp.dynamics import TabularDynamics
lazy from regretless.core.tables import Table

_TRUE_LABELS = ["1", "1.0", "1,0", "true", "yes", "y", "t"]
_FALSE_LABELS = ["0", "0.0", "0,0", "false", "no", "n", "f"]

# The indices in a list of transition columns, in the order that `TabularDynamics` takes them.
_STATE, _ACTION, _NEXT_STATE, _PROBABILITY, _REWARD, _TERMINATED = range(6)

type _Names = list[int] | list[str]  # Of states or actions: indices for arrays, and labels for a table.


class Mdp(MdpProblem, frozen=True):
    """Your own MDP, from a table of transitions or from arrays.

    The table has the columns state, action, next_state, probability, reward and optionally terminated.
    From Python, pass arrays instead: `transitions` [state, action, next state], and `rewards` [state],
    [state, action] or [state, action, next state]. Entering a state in `terminal` terminates the episode, and
    adds that state's reward if `rewards` is by state.

    >>> Mdp(transitions=[[[1, 0], [0, 1]], [[1, 0], [0, 1]]], rewards=[0, 1]).best_total(10)
    9.0
    """

    name = "mdp"
    data: Annotated[Any, describe_setting("the table of transitions")] = None
    transitions: Annotated[Any, describe_setting("probabilities [state, action, next state]")] = None
    rewards: Annotated[
        Any, describe_setting("rewards [state], [state, action] or [state, action, next state]")
    ] = None
    start: Annotated[
        Any,
        describe_setting(
            "the start state, or a probability for each state; by default the first state listed"
        ),
    ] = None
    terminal: Annotated[Any, describe_setting("the states that terminate an episode")] = None
    episode_length: OptionalEpisodeLength = None
    uneven: Annotated[
        bool, describe_setting("allow states to lack actions; a missing action copies the state's first")
    ] = False

    def validate_settings(self) -> None:
        super().validate_settings()
        array_count = (self.transitions is not None) + (self.rewards is not None)
        if array_count != (2 if self.data is None else 0):
            raise InputError(
                f"mdp requires either a table ({format_option('data')}) or both `transitions` and `rewards`"
            )
        self.build_mdp_spec()  # Caches `dynamics`, so that later changes to the file or arrays have no effect.

    def build_dynamics(self, key: int) -> TabularDynamics:
        states, actions, columns = self._read_arrays() if self.data is None else self._read_table()
        is_terminal = self._build_terminal_mask(states)
        columns[_TERMINATED] = columns[_TERMINATED] | is_terminal[columns[_NEXT_STATE]]
        if self.data is None and np.ndim(self.rewards) == 1:
            # No action is taken in a terminal state, so its reward is added to the transitions that enter it.
            terminal_rewards = np.where(is_terminal, np.asarray(self.rewards, float), 0.0)
            columns[_REWARD] = columns[_REWARD] + terminal_rewards[columns[_NEXT_STATE]]
        columns = self._fill_missing_actions(states, actions, columns)
        start = 0 if self.start is None else self.start
        if isinstance(start, str) or (self.data is not None and to_array(self.start).ndim == 0):
            start_indices = (
                columns[_STATE][:1] if self.start is None else _find_state_indices("start", start, states)
            )
            start = np.bincount(start_indices, minlength=len(states)) / len(start_indices)
        dynamics = TabularDynamics(
            len(states),
            len(actions),
            columns,
            start,
            episode_length=self.episode_length or 0,
            names=(states, actions),
        )
        start_states = np.flatnonzero(dynamics.start_distribution)
        if is_terminal[start_states].any():
            name = states[start_states[is_terminal[start_states].argmax()]]
            raise InputError(
                f"episodes would start in the terminal state {name!r:.40}; set `start` to another state"
            )
        successors = dynamics.next_state[dynamics.pair_index // len(actions) == start_states[0]]
        if self.start is None and len(states) > 1 and (successors == start_states[0]).all():
            raise InputError(
                f"episodes would start in the first state, {states[start_states[0]]!r:.40}, "
                "which is absorbing; set `start`"
            )
        return dynamics

    def _build_terminal_mask(self, states: _Names) -> Array:
        """Return whether each state is terminal. `terminal` is one state, several states or such a mask."""
        terminal, is_terminal = self.terminal, np.zeros(len(states), bool)
        is_sequence = isinstance(terminal, list | tuple | np.ndarray) and np.iterable(terminal)
        if (
            is_sequence
            and len(terminal) == len(states)
            and all(isinstance(item, bool | np.bool_) for item in terminal)
        ):
            return np.array(terminal)
        indices = [] if terminal is None else _find_state_indices("terminal", terminal, states)
        is_terminal[indices] = True
        if len(indices) == len(states) > is_terminal.sum():  # Probably a mask of 0 and 1.
            raise InputError(
                "`terminal` repeats a state; list each state once, or pass True or False for every state"
            )
        return is_terminal

    def _fill_missing_actions(self, states: _Names, actions: _Names, columns: list[Array]) -> list[Array]:
        """Copy the rows of a state's first action to each of its missing ones, which changes no optimal value."""
        validate_mdp_size(len(states), len(actions))
        state, action = columns[_STATE], columns[_ACTION]
        is_listed = np.zeros((len(states), len(actions)), bool)
        is_listed[state, action] = True
        is_missing = ~is_listed & is_listed.any(axis=1, keepdims=True)
        if not is_missing.any():
            return columns
        if not self.uneven:
            state_index, action_index = np.unravel_index(is_missing.argmax(), is_missing.shape)
            raise InputError(
                f"action {actions[action_index]!r:.40} in state {states[state_index]!r:.40} has no transitions; "
                "check the spelling, add its rows, or set uneven=true if states have different actions"
            )
        first_action_rows = np.flatnonzero(action == is_listed.argmax(axis=1)[state])
        copy_count = int(is_missing.sum(axis=1)[state[first_action_rows]].sum())
        require_memory(200 * copy_count, "this uneven MDP", "use the same action names in all states")
        source_indices, missing_actions = np.nonzero(is_missing[state[first_action_rows]])
        copied_columns = [column[first_action_rows[source_indices]] for column in columns]
        copied_columns[_ACTION] = missing_actions
        return [np.append(*parts) for parts in zip(columns, copied_columns, strict=True)]

    def _read_arrays(self) -> tuple[_Names, _Names, list[Array]]:
        """Return the state names, action names and transition columns of `transitions` and `rewards`."""
        probabilities = _to_float_array("transitions", self.transitions)
        rewards, shape = _to_float_array("rewards", self.rewards), probabilities.shape
        if probabilities.ndim != 3 or shape[0] != shape[2] or not probabilities.size:
            raise InputError(f"`transitions` must have the shape [state, action, next state], not {shape}")
        if not rewards.ndim or rewards.shape != shape[: rewards.ndim]:
            valid_shapes = " or ".join(str(shape[:axis_count]) for axis_count in (1, 2, 3))
            raise InputError(f"`rewards` must have the shape {valid_shapes}, not {rewards.shape}")
        indices = np.nonzero(probabilities)
        columns = [
            *indices,
            probabilities[indices],
            rewards[indices[: rewards.ndim]],
            np.zeros(len(indices[0]), bool),
        ]
        return list(range(shape[0])), list(range(shape[1])), columns

    def _read_table(self) -> tuple[_Names, _Names, list[Array]]:
        """Return the state names, action names and transition columns of `data`."""
        table = Table(self.data)
        state_labels, next_state_labels = table.read_categories(
            table.column("state", "from"), table.column("next_state", "next", "to")
        )
        (action_labels,) = table.read_categories(table.column("action"))
        probabilities = table.numbers(table.column("probability", "prob", "p"), low=0, high=1)
        rewards = table.numbers(table.column("reward"))
        terminated = np.zeros(len(table), bool)
        if column := table.find_column(
            "terminated", "terminal", "done", "is_terminated", "is_terminal", "is_done"
        ):
            flags = table.labels(column, optional=True).str.to_lowercase().fill_null("0")
            table.validate_cells(flags.is_in(_TRUE_LABELS + _FALSE_LABELS), column, "true or false")
            terminated = flags.is_in(_TRUE_LABELS).to_numpy()
        states, actions = (
            _list_names(pl.concat([state_labels, next_state_labels])),
            _list_names(action_labels),
        )
        indices = (
            _encode_labels(state_labels, states),
            _encode_labels(action_labels, actions),
            _encode_labels(next_state_labels, states),
        )
        return states, actions, [*indices, probabilities, rewards, terminated]


def _list_names(labels: pl.Series) -> list[str]:
    """Return the distinct labels, in numeric order if all are integers, or else in order of first occurrence."""
    unique = labels.unique(maintain_order=True)
    integers = unique.cast(pl.Int64, strict=False)
    return (unique if integers.null_count() else unique[integers.arg_sort()]).to_list()


def _encode_labels(labels: pl.Series, names: list[str]) -> Array:
    """Return the index of each label in `names`."""
    return labels.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)


def _to_float_array(setting: str, value: object) -> FloatArray:
    try:
        return np.asarray(value, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"`{setting}` must be a rectangular array of numbers; check its rows") from error


def _find_state_indices(setting: str, value: Any, states: _Names) -> list[int]:
    """Return the indices of the states in `value`: one name, an iterable, or a spec's comma-separated names."""
    indices_by_name = {str(name): index for index, name in enumerate(states)}
    requested: Iterable[object]
    if isinstance(value, str):
        requested = [value] if value in indices_by_name else value.split(",")
    else:
        requested = value if np.iterable(value) else [value]
    names = [str(name).strip() for name in requested]
    for name in names:
        if name not in indices_by_name:
            raise create_unknown_name_error(f"{setting} state", name, indices_by_name)
    return [indices_by_name[name] for name in names]
