"""Times Stoker beside a peer on one machine, after checking the results of both: `python -m bench --help`."""
