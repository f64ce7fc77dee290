"""`rmtui serve`: one loaded scorer behind HTTP, for trainers in other processes."""
