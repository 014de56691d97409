"""A group of commands is an attribute of `Lab`: `labwarden people add` is `lab.people.add`."""
