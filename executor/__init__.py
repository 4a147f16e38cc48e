"""Running graphs: the queues, the loop nests and the back ends. Private."""
