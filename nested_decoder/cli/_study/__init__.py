"""The ``bids`` command, which analyzes all subjects of a study."""
