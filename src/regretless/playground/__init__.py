"""The playground: a local web server whose page runs the simulation engine interactively."""
