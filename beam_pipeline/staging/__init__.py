"""The scratch files of a build, which hold the rows and image bytes that never enter Beam's shuffle."""
