"""The web server: listening address, authentication and lifecycle."""
