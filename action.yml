name: Set up softverbs
description: Installs the softverbs command and its pytest plugin, to run RDMA programs without the hardware

inputs:
  wheel:
    description: >-
      The path or URL of a softverbs wheel. Without one, the action builds its own source with the
      runner's Rust, which takes a few minutes.
    required: false

runs:
  using: composite
  steps:
    - name: Install softverbs for the job's Python
      shell: bash
      env:
        SOURCE: ${{ inputs.wheel || github.action_path }}
      run: |
        python3 -m pip install --force-reinstall -- "$SOURCE"
        softverbs --version
