"""From planar contours to the share of each voxel that a region fills."""
