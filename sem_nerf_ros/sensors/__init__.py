"""From messages to posed frames, for both the node and the bag reader. Nothing here imports ROS."""
