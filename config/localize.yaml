# Every setting at its default. Copy this file, keep the lines you change, and pass it to the launch file
# as params_file:=FILE, or to the crossview command as --config FILE.
/**:
  ros__parameters:
    version: 1

    imagery:
      # A file, a folder, a URL template, a WMS address, a preset, or auto.
      source: auto
      # The CRS of image files that name none, such as EPSG:25832.
      crs: ''
      # The attribution to show for your own imagery.
      credit: ''
      # Moves the imagery east, to agree with your GNSS. (-100 to 100)
      offset_east_m: 0.0
      # Moves the imagery north, to agree with your GNSS. (-100 to 100)
      offset_north_m: 0.0
      # The highest zoom to ask of a tile service. (10 to 24)
      max_zoom: 22
      # How long one tile may take to download. (0.1 to 120)
      timeout_s: 10.0
      # Where downloaded tiles are kept. Empty takes ~/.cache/crossview/tiles.
      cache_folder: ''
      # Past this size the longest-unused tiles are deleted. (1 to 1e+06)
      cache_size_mb: 2000

    robot:
      # The frame whose pose is estimated.
      base_frame: base_link
      # In place of TF: x and y in the base frame and height above the ground in metres, then roll, pitch (positive
      # down) and yaw in degrees. Six numbers for each camera. (a list, each -360 to 360)
      camera_mount: ''
      # The first camera's height above the ground, for a base frame that is not on it. 0 takes it from TF. (0 to 20)
      camera_height_m: 0.0
      # In place of camera_info: a ROS calibration file for each camera. (a list)
      calibration: ''
      # Whether the images are raw or rectified. auto takes topics with 'rect' in their name as rectified. (auto, raw,
      # rectified)
      rectified: auto
      # Added to every image's stamp. (-1e+10 to 1e+10)
      camera_time_offset_s: 0.0
      # In place of TF: the GNSS antenna's x and y in the base frame. (a list, each -30 to 30)
      antenna_xy_m: ''

    ground:
      # An image that is black where the camera sees the robot itself, or a folder with one for each camera.
      mask: ''
      # A grey image of how often each pixel shows traffic, or a folder of them. Empty takes a geometric prior.
      movable: ''

    model:
      # A weights file or a training folder. Empty takes the shipped weights.
      weights: ''
      # A local DINOv2-S model.safetensors. Empty takes it from the model hub.
      encoder: ''
      # auto takes CUDA when present. (auto, cpu, cuda)
      device: auto
      # auto takes 16 bits where the hardware has them. (auto, fp32)
      precision: auto
      # Samples whose spread enters the covariance. (1 to 32)
      dropout_samples: 3

    fusion:
      # Latitude and longitude of the map's origin. Empty takes the first fix. (a list, each -180 to 180)
      datum: ''
      # Assumed for a fix without a usable covariance. (0.01 to 100)
      gnss_sigma_m: 5.0
      # How far the imagery itself may lie from where it claims to be. (0.01 to 5)
      imagery_sigma_m: 0.2
      # What a place must reach to become the lock. `crossview fit-lock` fits it. (0.1 to 1000)
      lock_log_odds: 6.6
      # How much views that favour different places count against a lock. Fitted likewise. (0 to 10)
      lock_inconsistency_weight: 0.5

    output:
      # Broadcast map→odom. Turn it off beside robot_localization.
      publish_tf: true
      # The east/north frame whose origin is the datum.
      map_frame: map
      # The frame between map and the robot, where no odometry names its own.
      odom_frame: odom
      # How far map→odom is post-dated, so that a look-up at the present time succeeds. (0 to 10)
      transform_tolerance_s: 0.2
