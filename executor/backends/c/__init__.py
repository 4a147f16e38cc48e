"""The C back end: printing loop nests, compiling them, and entering the result."""
