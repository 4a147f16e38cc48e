"""From bytecode to a graph and its guards. Private."""
