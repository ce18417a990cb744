"""The ideal observer for objects that are described by a few continuous parameters."""
