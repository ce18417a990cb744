"""The digital torso: its population, geometry and voxelization."""
