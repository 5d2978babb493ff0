"""The titles of stages in tables of scores."""


def format_stage_title(stages: str) -> str:
    """Return the title of the comma-separated `stages`, in a table whose rows each add a stage.

    >>> format_stage_title("network"), format_stage_title("grid,dense")
    ('network', '+dense')
    """
    if stages in {"network", "watershed"}:
        return stages
    return f"+{stages.rpartition(',')[2]}"
