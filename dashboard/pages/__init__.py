"""Dashboard pages. Each loads snapshots from a `Workspace`, renders a template and handles user actions."""
