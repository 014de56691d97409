"""CO and O2 on Pt(111): a coordinator, and providers that can also run as separate services."""
