"""Tables: a reader gives a `Table` of cells, its columns get their roles, and features become a matrix."""
