# Every parameter of the mapping node at its default. Written by scripts/reference.
/**:
  ros__parameters:
    # The fixed frame that the map is built in
    map_frame: "map"
    # Where poses come from: TF, the pose topic, the odom topic, or tracking the camera against the map (tf, pose, odom, track)
    pose_source: "tf"
    # Whether frames have depth
    use_depth: true
    # Whether frames have colour. With neither, label images alone make the map
    use_color: true
    # A namespace for each camera or robot, put before every relative topic below
    cameras: [""]
    # Colour images; a name that ends in /compressed is a CompressedImage
    color_topic: "color/image"
    # Depth images; a name that ends in /compressedDepth is a CompressedImage
    depth_topic: "depth/image"
    # Label images; a name that ends in /compressed is a PNG CompressedImage
    labels_topic: "labels/image"
    # The colour images' CameraInfo; empty means camera_info beside them
    color_info_topic: ""
    # The depth images' CameraInfo; empty means camera_info beside them
    depth_info_topic: ""
    # The label images' CameraInfo; empty means camera_info beside them, else the colour's
    labels_info_topic: ""
    # Names for the ids in label images
    names_topic: "labels/info"
    # Dynamic transforms, for all cameras
    tf_topic: "/tf"
    # Static transforms; empty means tf_topic followed by _static
    tf_static_topic: ""
    # PoseStamped or PoseWithCovarianceStamped, for pose_source pose
    pose_topic: "pose"
    # Odometry, for pose_source odom
    odom_topic: "odom"
    # A SLAM system's corrected trajectory
    path_topic: "corrected_path"
    # The SLAM system whose loop closures move the map (none, rtabmap, slam_toolbox, cartographer, isaac)
    slam_system: "none"
    # The namespace of its node; empty means /rtabmap for RTAB-Map, else the mapper's
    slam_namespace: ""
    # Whose poses the pose topic and the corrected path give; empty means the odometry's child frame, else the camera
    pose_frame: ""
    # The axes of the frame that images are stamped in: z forward, or x forward (optical, body)
    camera_axes: "optical"
    # Whether images are rectified already; auto says so of topics with 'rect' in their name (auto, always, never)
    rectified: "auto"
    # Depth values in a metre; 0 means 1000 for integers and 1 for floats (0 to 1000000 1/m)
    depth_scale: 0.0
    # Added to an image's stamp to look up its pose (-10 to 10 s)
    time_offset: 0.0
    # A correction of the colour camera, as sem-nerf check estimates it: focal length ratio, principal point shift x and y in focal lengths, position x and y in metres
    color_registration: ""
    # How far apart the stamps of one frame's images may be (0 to 1 s)
    pair_tolerance: 0.02
    # How long an image waits for its pose, its partner or its labels (0.1 to 30 s)
    max_wait: 3.0
    # A moving pose is not interpolated across a longer gap (0.001 to 60 s)
    max_pose_gap: 0.5
    # A value in label images that means unlabelled, as 0 does (-2147483648 to 2147483647)
    ignore_label: -1
    # The class id for a segmenter's 0, where that is a real class (0 to 32767)
    label_zero_as: 0
    # The palette of label images in colour, as entries such as '7=ff8000'; other colours are unlabelled
    label_colors: [""]
    # The field: sparse grids, or the papers' MLPs, which are too slow to run live (grid, nerf, ilabel)
    backbone: "grid"
    # Whether the nerf backbone has Semantic-NeRF's colour head, and so learns from colour
    color_head: true
    # The MLPs' classes: one softmax, or iLabel's binary tree with a sigmoid for each level (flat, tree)
    label_head: "flat"
    # Spacing of the grid that holds surfaces; detail gets half of it (0.004 to 0.2 m)
    voxel_size: 0.016
    # Nothing nearer to the camera is mapped or drawn (0.01 to 10 m)
    min_depth: 0.1
    # Nothing farther from the camera is mapped (0.5 to 60 m)
    max_depth: 10.0
    # Budget for keyframe images; the most redundant are evicted first, and their surface stays in the map (1 to 65536 MB)
    keyframe_memory: 768
    # Budget for the field; when it is full, no new space is mapped (16 to 262144 MB)
    field_memory: 4096
    # Adjust the poses of keyframes whose depth disagrees with that of their neighbours
    refine_poses: true
    # After a restart, map unseen space at the given poses before any mapped view is recognised
    assume_same_frame: false
    # Weight of the field's learned class features in click propagation; 0 disables them (0 to 4)
    feature_weight: 1.0
    # The pretrained image features: a model's name on its hub, a directory, or none
    feature_model: "google/siglip2-base-patch16-224"
    # How questions are chosen: by expected gain, or by an uncertainty measure as in iLabel (gain, entropy, least_confidence, margin)
    request_strategy: "gain"
    # The maximum number of open questions (1 to 256)
    max_requests: 16
    # Less certain surface is unlabelled in the cloud and objects, and less certain ground is unknown in a keep-out mask with zones (0 to 1)
    min_confidence: 0.3
    # The map's file; a restart resumes it. Empty means a file named after the node in `$ROS_HOME/sem_nerf_ros`
    map_path: ""
    # The longest wait between saves of a changing map; 0 saves only on request and at shutdown (0 to 86400 s)
    autosave_interval: 60.0
    # Start a new map instead of resuming; the stored one is kept under another name
    new_map: false
    # Localise in the stored map and never change it; several nodes can share its file
    read_only: false
    # Where the field is trained: cpu, cuda, cuda:N, or auto for the GPU if there is one
    device: "auto"
    # Classes that every new map starts with; they show from their names
    classes: [""]
    # Answer a console_node, which exposes keyframe photos to the ROS graph
    serve_console: false
    # Let the export service replace the files at the export_path given at start-up
    export_overwrite: false
    # Be a lifecycle node, which maps and publishes only while a manager keeps it active
    managed: false
    # The class for clicks in RViz and Foxglove
    active_class: ""
    # The depth in the class tree at which topics report: 1 is the top, 0 the leaves (0 to 16)
    class_level: 0
    # The width of rendered images; the height follows the camera's (16 to 4096 px)
    view_width: 320
    # The maximum rate of the semantic images (0.1 to 120 Hz)
    view_rate: 20.0
    # Which of several cameras the semantic images follow; empty takes the newest frame of any
    view_camera: ""
    # The maximum number of points in the published cloud (1000 to 20000000)
    cloud_points: 300000
    # The maximum number of matches of a search (1 to 100)
    search_count: 5
    # The clearance of a goal, and of the path to it (0 to 5 m)
    robot_radius: 0.3
    # The interval between reports on /diagnostics (0.05 to 2 s)
    diagnostics_period: 1.0
    # The map that the load_map service opens
    load_path: ""
    # The new .ply or .pcd file that the export service writes; empty makes a new name beside the map
    export_path: ""
    # A classes file that is loaded into every map
    classes_file: ""
    # Limits in m/s on classes and all below them, as entries such as 'carpet=0.3'
    speed_limits: [""]
    # Classes that the robot must keep out of, with all classes below them
    keepout_classes: [""]
    # The side of a cell of the keep-out and speed masks (0.01 to 1 m)
    keepout_resolution: 0.05
    # How far a zone reaches beyond its classes (0 to 5 m)
    keepout_margin: 0.3
    # Surface below this height above the ground makes no zone (-100 to 100 m)
    zone_min_height: -10.0
    # Surface beyond this height above the ground makes no zone (-100 to 100 m)
    zone_max_height: 1.8
    # The side of a cell of the obstacle grid (0.01 to 1 m)
    occupancy_resolution: 0.05
    # Surface below this height above the ground is no obstacle (0 to 100 m)
    occupancy_min_height: 0.1
    # Surface beyond this height above the ground is no obstacle: the robot's height (0 to 100 m)
    occupancy_max_height: 1.2
