_target_: hydra_plugins.hydra_ray_launcher.ray_launcher.RayLauncher  # only for other sweepers
ray:
  init:  # arguments of ray.init
    address: local  # a Ray of its own; or a cluster's address
    include_dashboard: false  # it would start a web server
  remote: {}  # each job's resources, such as num_cpus and num_gpus
