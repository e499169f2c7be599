# Stand-alone: crossview takes AMCL's place and owns map→odom. Start Nav2 with navigation_launch.py, which has no
# localization, and merge the global_costmap section into its parameter file. One file can serve both.
/**/crossview:
  ros__parameters:
    # Paste the datum from the first run's log, so that goals keep their coordinates from run to run.
    fusion.datum: ""
    output.publish_tf: true
    output.transform_tolerance_s: 0.2

# Outdoors there is no static map, so the global costmap rolls with the robot.
global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      robot_base_frame: base_link
      rolling_window: true
      width: 100
      height: 100
      resolution: 0.2
      plugins: [obstacle_layer, inflation_layer]
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
