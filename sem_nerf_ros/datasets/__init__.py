"""Sources of frames: data set directories, bags and synthetic scenes."""
