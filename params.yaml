env:
  bridge: alfworld     # an installed bridge, or module:name
  data: ""             # a folder of real games; empty generates tasks
  train_tasks: 30      # the most tasks to learn from
  dev_tasks: 100       # the most to tune on, from the rest of the training split
  eval_tasks: 200      # the most to score, per split
  eval_splits: []      # [] scores the held-out splits; use [dev] while you tune
  max_steps: 50
  # Other keys go to the bridge. alfworld takes `engine: official` and `generator_seed`.

seeds: [0]             # each one repeats the whole experiment

agent:
  kind: offline        # offline, or module:name

baseline:
  rollouts: 5          # per training task

designer:
  kind: offline
  objective: signal    # keep a wrapper that gives a win beside a loss
  rollouts: 5          # per wrapper
  max_revisions: 5

miner:
  kind: offline
  max_skills: 150      # per arm
  max_replays: 300     # per arm and task, to cut a win down to what it needed

retrieval:
  top_k: 8             # skills of each kind, per task

embedding:
  model: sentence-transformers/all-MiniLM-L6-v2   # a hub name or a folder

workers: 2             # processes; never changes a result
