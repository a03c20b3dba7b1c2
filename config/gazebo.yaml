# A Gazebo rgbd_camera sensor with the topic rgbd_camera, through ros_gz_bridge. Add use_sim_time:=true.
/**:
  ros__parameters:
    color_topic: /rgbd_camera/image
    depth_topic: /rgbd_camera/depth_image
    # body if the frame in the images' header has x forward, as the sensor's own has, and optical if
    # it has z forward. `sem-nerf check` tells which.
    camera_axes: body
