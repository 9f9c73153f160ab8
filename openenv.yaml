spec_version: 1
name: sparring
version: 0.1.0
type: space
runtime: fastapi
port: 7860
validation:
  reward:
    range: [-1.0, 1.0]
    oracle_tolerance: 0.0
    floor_margin: 0.6
  resources:
    cpu: 2.0
    memory_mb: 2048
    disk_mb: 2048
    episode_timeout_s: 120.0
  capabilities:
    verifier:
      kind: reward_channel
    task_api: true
  types:
    tags: [code, debugging, self-play]
