# crossview as one input of your own global EKF, which owns map→odom. Give this file to all three nodes.
/**/crossview:
  ros__parameters:
    # Your site's latitude and longitude. It must equal navsat_transform's datum below.
    fusion.datum: "47.478, 19.05666"
    output.publish_tf: false

navsat_transform:
  ros__parameters:
    wait_for_datum: true
    datum: [47.478, 19.05666, 0.0]
    use_local_cartesian: true  # true east and north, as ours; UTM's scale and north differ
    zero_altitude: true

ekf_map:
  ros__parameters:
    two_d_mode: true
    world_frame: map
    map_frame: map
    odom_frame: odom
    base_link_frame: base_link
    # A match is stamped with its image's time, and arrives a little later.
    smooth_lagged_data: true
    history_length: 1.0

    # Each list is x y z, roll pitch yaw, their rates, and then the accelerations.
    odom0: odom
    odom0_config: [false, false, false, false, false, false, true, true, false, false, false, true, false, false, false]
    odom1: odometry/gps
    odom1_config: [true, true, false, false, false, false, false, false, false, false, false, false, false, false, false]

    # ~/match is free of GNSS and odometry. ~/pose holds both, and the filter would count them twice.
    pose0: crossview/match
    pose0_config: [true, true, false, false, false, true, false, false, false, false, false, false, false, false, false]
    pose0_differential: false
    pose0_relative: false
