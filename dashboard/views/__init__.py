"""Panel views of studies, for pages and notebooks."""
