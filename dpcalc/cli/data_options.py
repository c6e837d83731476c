"""The flags that say what data to calibrate on: `--data`, and one for each of `DataOptions`."""

from dpcalc.cli.command import Option
from dpcalc.cli.options import panel
from dpcalc.runs.data_options import DECIMAL_MARKS, LAYOUTS, MISSING_RULES

DATA_FLAGS = (
    *panel(
        "The data",
        Option(
            name="data",
            kind="path",
            help="A table (CSV, Excel, Parquet, JSON Lines or ARFF), an .npz file, or a folder of IDX files, "
            "of CIFAR-10 batches or of images by class. Default: scikit-learn's digits.",
        ),
        Option(name="test_data", kind="path", help="A test set in the same form. Default: a part of --data."),
        Option(name="limit", metavar="COUNT", help="Use a seeded subset of this many examples."),
        Option(name="val_fraction", help="The share for validation. Default: 15%, up to 10,000 examples."),
        Option(name="test_fraction", help="The share for testing. Default: 15%, up to 10,000 examples."),
        Option(name="unscaled", kind="switch", help="Give the model the values as they are."),
        Option(
            name="layout",
            metavar="NAME",
            choices=LAYOUTS,
            help=f"The axes of an array: {', '.join(LAYOUTS)}. Default: from its shape.",
        ),
        Option(
            name="image_size",
            metavar="PIXELS",
            help="Resize a folder's images to this square. Default: their usual size, up to 64.",
        ),
    ),
    *panel(
        "Tables",
        Option(
            name="label",
            metavar="COLUMN",
            help="The column to predict. Default: one named label or target, or a last one named class or y.",
        ),
        Option(name="columns", metavar="LIST", help="The feature columns. Default: all but IDs and times."),
        Option(name="drop", metavar="LIST", help="Columns to leave out."),
        Option(name="keep", metavar="LIST", help="Columns to use although they look like IDs or times."),
        Option(name="categorical", metavar="LIST", help="Columns whose numbers are codes, not amounts."),
        Option(
            name="group",
            metavar="COLUMN",
            help="The column that names each row's recording or site. No window spans two.",
        ),
        Option(name="window", metavar="ROWS", help="Make each example from this many consecutive rows."),
        Option(name="stride", metavar="ROWS", help="The step between windows. Default: --window."),
        Option(
            name="missing",
            metavar="NAME",
            choices=MISSING_RULES,
            help="For a row with an empty cell: refuse (the default), drop or fill.",
        ),
        Option(
            name="decimal",
            metavar="NAME",
            choices=tuple(DECIMAL_MARKS),
            help="The decimal mark, point or comma, where the file leaves it open.",
        ),
        Option(
            name="encoding",
            metavar="NAME",
            help="The file's text encoding. Default: UTF-8, UTF-16 or cp1252.",
        ),
        Option(
            name="no_header", kind="switch", help="The table has none. Its columns are named 1, 2 and so on."
        ),
        Option(name="sheet", metavar="NAME", help="The sheet to read, in a workbook with several."),
    ),
)
