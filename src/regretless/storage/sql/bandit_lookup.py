"""Finds a stored bandit by its name and generation."""

from regretless.core.errors import InputError, create_unknown_name_error
from regretless.storage.sql.queries import Queries, Row


class UnknownBanditError(InputError):
    """The database has no bandit with the requested name and generation."""


def find_bandit(queries: Queries, name: str | None, generation: int | None) -> Row:
    """Return the `regretless_bandits` row with this `name` and `generation`, even if it is deleted.

    `generation` counts from 1 and defaults to the latest. `name` may be None if the database has only one
    name.
    """
    if name is None or not (rows := queries.list_generations(name)):
        names = sorted({row.name for row in queries.list_changed_bandits(-1)})
        if name is not None:
            raise UnknownBanditError(str(create_unknown_name_error("bandit", name, names)))
        if len(names) != 1:
            name_list = f": {', '.join(names[:60])}" if names else ""
            raise InputError(
                f"this database has {len(names)} bandits{name_list}; select one with DATABASE#NAME"
            )
        rows = queries.list_generations(names[0])
    if generation is not None and not 1 <= generation <= len(rows):
        raise UnknownBanditError(
            f"{rows[0].name} has no generation {generation}; choose from 1 to {len(rows)}"
        )
    return rows[-1 if generation is None else generation - 1]
