name: envrig

# The worker runs the flow in this folder, so that it shares DVC's cache and the journal with `dvc repro`.
build:
  - prefect.deployments.steps.run_shell_script:
      id: experiment
      script: git rev-parse --show-toplevel
      stream_output: false

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ experiment.stdout }}"

deployments:
  - name: nightly
    entrypoint: envrig.flows.pipeline:pipeline
    concurrency_limit: 1
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    work_pool:
      name: envrig
      job_variables:
        env:
          DO_NOT_TRACK: "1"
