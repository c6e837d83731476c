"""Tables: a reader gives a `DataTable`, its columns get their roles, and features become a matrix."""
