"""From a flat list of steps to classes: which module owns what, and what repeats."""
