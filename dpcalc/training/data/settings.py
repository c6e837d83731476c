"""How a user's data is to become examples."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from dpcalc.errors import InputError
from dpcalc.options.data import DataOptions, Layout, Missing, TaskName
from dpcalc.options.option import read


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """`DataOptions`, validated."""

    task: TaskName | None = None
    label: str | None = None
    text: str | None = None
    max_tokens: int | None = None
    columns: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    person: str | None = None
    group: str | None = None
    clients_are_groups: bool = False
    """Whether each group is a client of a federation, and so needs examples in every split."""
    group_option: str = "`group`"
    """What messages call the option that named it."""
    slices: str | None = None
    window: int | None = None
    stride: int | None = None
    missing: Missing = "refuse"
    decimal: str | None = None
    """The mark itself."""
    encoding: str | None = None
    no_header: bool = False
    sheet: str | None = None
    layout: Layout | None = None
    image_size: int | None = None
    unscaled: bool = False
    test_data: object = None
    val_fraction: float | None = None
    test_fraction: float | None = None
    limit: int | None = None

    @property
    def text_column(self) -> str | None:
        return self.text or ("text" if self.task == "next-token" else None)

    def for_held_out(self, task: TaskName) -> "DataSettings":
        """With the `task` that the training labels showed. A few held-out ones could suggest another."""
        return replace(self, task=self.task or task)


def describe_data(options: Mapping[str, object]) -> DataSettings:
    """Validate the options, before any data is read.

    >>> describe_data({"window": "1e2", "decimal": "Comma"}).window
    100
    """
    settings = DataSettings(**read(DataOptions, options))
    if settings.text_column:
        for name in ("columns", "keep", "categorical", "window"):
            if getattr(settings, name):
                raise InputError(f"With text, the model reads that alone. Leave `{name}` out.")
    if settings.task == "next-token" and settings.label:
        raise InputError("Under `task` next-token, a text is its own label. Leave `label` out.")
    if settings.stride and not settings.window:
        raise InputError("`stride` is the step from one window to the next. Give `window` too.")
    if (settings.val_fraction or 0) + (settings.test_fraction or 0) >= 1:
        raise InputError("`val_fraction` and `test_fraction` leave nothing to train on. Make them smaller.")
    return settings
