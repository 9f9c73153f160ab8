# `serve deploy examples/ray-cluster.yaml`, on a cluster whose nodes all have `sparring[ray]`.
# A file in `tasks` must be at the same path on each node. Set SPARRING_TOKEN on the nodes.
proxy_location: EveryNode
http_options:
  host: 0.0.0.0
  port: 7860
applications:
  - name: sparring
    route_prefix: /
    import_path: sparring.server.http.ray:build
    args:
      tasks: [builtin]
      replicas: 8
    deployments:
      - name: Sparring
        ray_actor_options:
          # One core for the replica, and one for its sandbox's children.
          num_cpus: 2
